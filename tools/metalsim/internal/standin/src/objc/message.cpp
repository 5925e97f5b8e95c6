// Classes, selectors and objc_msgSend.
#include <map>
#include <mutex>
#include <vector>

#include "objc/object.h"

static std::vector<Class*>& all_classes() {
  static std::vector<Class*> classes;
  return classes;
}

const Selector* intern_selector(std::string_view name) {
  static std::mutex lock;
  static std::map<std::string, Selector, std::less<>> selectors;
  std::lock_guard guard(lock);
  return &selectors.try_emplace(std::string(name), Selector{std::string(name), unsigned(selectors.size())})
              .first->second;
}

static void* find_method(Object* receiver, const Selector* selector) {
  if (selector->number >= max_known_selectors) return nullptr;
  Class& type = receiver->type();
  const Method& found = (&type == receiver ? type.class_table : type.instance_table)[selector->number];
  return found.since <= settings.profile->macos ? found.implementation : nullptr;
}

static Bool responds_to_selector(Object* self, const Selector*, const Selector* asked) {
  return find_method(self, asked) != nullptr;
}
static Object* instantiate(Class* self) { return self->factory(); }
static Object* initialize(Object* self) { return self; }

Class::Class(const char* name, std::initializer_list<Method> methods, Object* (*factory)(), int since,
             std::initializer_list<Method> class_methods)
    : Object(*this), name(name), factory(factory), since(since) {
  auto add = [](auto& table, std::initializer_list<Method> list) {
    for (const Method& one : list) table.at(one.selector->number) = one;
  };
  auto plain = [](const char* selector, auto* function) {
    return Method{intern_selector(selector), reinterpret_cast<void*>(function), 0};
  };
  add(instance_table,
      {method<&Object::retain>("retain"), method<&Object::release>("release"),
       method<&Object::autorelease>("autorelease"), plain("respondsToSelector:", responds_to_selector)});
  if (factory) {
    add(class_table, {plain("new", instantiate), plain("alloc", instantiate)});
    add(instance_table, {plain("init", initialize)});
  }
  add(instance_table, methods);
  add(class_table, class_methods);
  all_classes().push_back(this);
}

EXPORT const Selector* sel_registerName(const char* name) { return intern_selector(name); }

// MTLBuffer and its like are protocols, so they are not found here.
EXPORT Class* objc_getClass(const char* name) {
  for (Class* type : all_classes()) {
    bool has_class_methods =
        std::any_of(type->class_table.begin(), type->class_table.end(), [](const Method& one) { return one.selector; });
    if (strcmp(type->name, name) == 0 && has_class_methods && type->since <= settings.profile->macos) return type;
  }
  return nullptr;
}

// Returns the number of live objects of each class, in JSON.
EXPORT const char* metalsim_live_objects() {
  std::string members;
  for (Class* type : all_classes())
    members += format("%s\"%s\":%ld", members.empty() ? "" : ",", type->name, type->live.load());
  return hand_over("{" + members + "}");
}

extern "C" void metalsim_return_zero();

extern "C" __attribute__((used)) void* metalsim_resolve(Object* receiver, const Selector* selector) {
  void* nothing = reinterpret_cast<void*>(metalsim_return_zero);
  if (!REQUIRE(selector, "a message has no selector") || !receiver || !receiver->is_usable(selector->name.c_str()))
    return nothing;
  void* implementation = find_method(receiver, selector);
  return REQUIRE(implementation, "%s does not know the selector %s on macOS %d", receiver->type().name,
                 selector->name.c_str(), settings.profile->macos)
             ? implementation
             : nothing;
}

// objc_msgSend jumps to the method with the caller's registers and stack as they were. No method takes a float.
#if defined(__x86_64__)
asm(R"(
  .text
  .globl objc_msgSend
  .type objc_msgSend, @function
objc_msgSend:
  push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax
  call metalsim_resolve
  mov %rax, %r11
  pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi
  jmp *%r11
metalsim_return_zero:
  xor %eax, %eax
  xorps %xmm0, %xmm0
  ret
)");
#else
asm(R"(
  .text
  .globl objc_msgSend
  .type objc_msgSend, %function
  .p2align 2
objc_msgSend:
  stp x29, x30, [sp, #-96]!
  stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]; str x8, [sp, #80]
  bl metalsim_resolve
  mov x16, x0
  ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]; ldr x8, [sp, #80]
  ldp x29, x30, [sp], #96
  br x16
metalsim_return_zero:
  mov x0, #0
  movi d0, #0
  ret
)");
#endif
