// Reference counts and autorelease pools.
#include "objc/object.h"

#include <deque>
#include <mutex>
#include <vector>

Object::Object(Class& type) : type_(&type) {
  if (type_ != this) type_->live++;
}

Object::~Object() { *static_cast<volatile uint64_t*>(&mark_) = 0; }

bool Object::is_usable(const char* purpose) const {
  return REQUIRE(uintptr_t(this) >= 4096 && uintptr_t(this) % 8 == 0 && mark_ == object_mark, "%s: %p is not an object",
                 purpose, this) &&
         REQUIRE(references_.load(std::memory_order_relaxed) > 0, "%s: the %s has been freed", purpose, type_->name);
}

Object* Object::retain() {
  references_++;
  return this;
}

Object* Object::revive() {
  if (references_++ == 0) type_->live++;
  return this;
}

// Keeps the latest freed objects, so that a message to one is a report and not a crash.
static void quarantine(Object* object) {
  static std::mutex lock;
  static std::deque<Object*> freed;
  std::lock_guard guard(lock);
  freed.push_back(object);
  if (freed.size() <= 4096) return;
  delete freed.front();
  freed.pop_front();
}

void Object::release() {
  if (type_ == this || !is_usable("release by a pool or an owner") || --references_ > 0) return;
  type_->live--;
  dispose();
  if (!is_permanent()) quarantine(this);
}

struct Pool {
  uint64_t token;
  std::vector<Object*> objects;
};

static thread_local std::vector<Pool> pools;
static std::atomic<uint64_t> last_pool_token;
static Class pool_class("NSAutoreleasePool", {});

Object* Object::autorelease() {
  if (REQUIRE(!pools.empty(), "a %s was autoreleased on a thread with no pool, and leaks", type_->name))
    pools.back().objects.push_back(this);
  return this;
}

EXPORT uint64_t objc_autoreleasePoolPush() {
  pool_class.live++;
  return pools.emplace_back(Pool{++last_pool_token, {}}).token;
}

// Pops the pool and those pushed after it.
EXPORT void objc_autoreleasePoolPop(uint64_t token) {
  bool is_ours = std::any_of(pools.begin(), pools.end(), [&](const Pool& pool) { return pool.token == token; });
  if (!REQUIRE(is_ours, "a pool was popped twice, or on another thread than pushed it")) return;
  while (!pools.empty() && pools.back().token >= token) {
    std::vector<Object*> objects = std::move(pools.back().objects);
    pools.pop_back();
    pool_class.live--;
    for (auto object = objects.rbegin(); object != objects.rend(); ++object) (*object)->release();
  }
}
