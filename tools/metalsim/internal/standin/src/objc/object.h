// Objective-C objects: classes, selectors, reference counts and pools.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "control/control.h"

struct Class;

struct Selector {
  std::string name;
  unsigned number;
};

// Selectors past this number belong to no class.
constexpr unsigned max_known_selectors = 128;

const Selector* intern_selector(std::string_view name);

class Object {
 public:
  explicit Object(Class& type);
  virtual ~Object();

  Object* retain();
  void release();
  // Hands the caller's reference to the thread's innermost pool.
  Object* autorelease();

  // Reports a violation unless this is a live object. A freed one stays readable for a while, to be named.
  bool is_usable(const char* purpose) const;
  Class& type() const { return *type_; }

 protected:
  // Lets go of what the object holds, when its last reference has gone.
  virtual void dispose() {}
  // A permanent object can be handed out again after that.
  virtual bool is_permanent() const { return false; }
  Object* revive();

 private:
  static constexpr uint64_t object_mark = 0x6d6574616c73696d;
  uint64_t mark_ = object_mark;
  Class* type_;
  std::atomic<int64_t> references_ = 1;
};

template <class T> T* autoreleased(T* object) { return static_cast<T*>(object->autorelease()); }

// A reference that one object holds to another.
template <class T> class Held {
 public:
  Held() = default;
  Held(T* object) : object_(object) {
    if (object_) object_->retain();
  }
  Held(Held&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Held& operator=(Held other) {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Held() {
    if (object_) object_->release();
  }
  T* operator->() const { return object_; }
  operator T*() const { return object_; }

 private:
  T* object_ = nullptr;
};

// An object argument that may be nil.
template <class T> struct Nullable {
  T* object;
};

// A BOOL result. Only its low byte is defined, so the rest is noise.
struct Bool {
  Bool(bool value) : bits(0x5a5a5a5a5a5a5a00 | value) {}
  uint64_t bits;
};

struct Method {
  const Selector* selector;
  void* implementation;
  // The first version of macOS that has the method.
  int since;
};

struct Class : Object {
  // A class with a factory answers alloc and new; class_methods are sent to the class itself.
  Class(const char* name, std::initializer_list<Method> methods, Object* (*factory)() = nullptr, int since = 0,
        std::initializer_list<Method> class_methods = {});

  const char* name;
  Object* (*factory)();
  int since;
  std::array<Method, max_known_selectors> instance_table{}, class_table{};
  std::atomic<int64_t> live = 0;
};

template <class T> bool is_valid_argument(const Selector*, T) { return true; }

template <class T>
  requires std::is_base_of_v<Object, T>
bool is_valid_argument(const Selector* selector, T* object) {
  const char* name = selector->name.c_str();
  return REQUIRE(object, "%s needs a %s, not nil", name, T::objc_class.name) && object->is_usable(name) &&
         REQUIRE(&object->type() == &T::objc_class, "%s needs a %s, not a %s", name, T::objc_class.name,
                 object->type().name);
}

template <class T> bool is_valid_argument(const Selector* selector, Nullable<T> argument) {
  return !argument.object || is_valid_argument(selector, argument.object);
}

// Gives a member function the C signature of a method, so that the C++ compiler decides where arguments lie.
template <auto Function> struct Implementation;

template <class Self, class Result, class... Arguments, Result (Self::*Function)(Arguments...)>
struct Implementation<Function> {
  static constexpr long arity = sizeof...(Arguments);

  static Result call(Self* self, const Selector* selector, Arguments... arguments) {
    if ((is_valid_argument(selector, arguments) && ...)) return (self->*Function)(arguments...);
    if constexpr (!std::is_void_v<Result>) return Result{0};
  }
};

template <auto Function> Method method(std::string_view selector, int since = 0) {
  if (std::count(selector.begin(), selector.end(), ':') != Implementation<Function>::arity) abort();
  return {intern_selector(selector), reinterpret_cast<void*>(&Implementation<Function>::call), since};
}

template <class T> Object* make_object() { return new T; }
