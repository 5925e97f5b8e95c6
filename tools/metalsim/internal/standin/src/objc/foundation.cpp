#include "objc/foundation.h"

String* String::init_with_utf8(const char* bytes) {
  if (REQUIRE(bytes, "a string needs bytes, not NULL")) text = bytes;
  return this;
}

struct StringClass : Class {
  String* with_utf8(const char* bytes) { return autoreleased((new String)->init_with_utf8(bytes)); }
};

Class String::objc_class("NSString",
                         {method<&String::utf8>("UTF8String"), method<&String::init_with_utf8>("initWithUTF8String:")},
                         make_object<String>, 0, {method<&StringClass::with_utf8>("stringWithUTF8String:")});

Class Error::objc_class("NSError", {method<&Error::code>("code"), method<&Error::description>("localizedDescription")});

Object* Array::at(uint64_t index) {
  return REQUIRE(index < items.size(), "index %lu is past an array of %zu", index, items.size())
             ? static_cast<Object*>(items[index])
             : nullptr;
}

Class Array::objc_class("NSArray", {method<&Array::count>("count"), method<&Array::at>("objectAtIndex:")});

struct SystemVersion {
  int64_t major_version, minor_version, patch_version;
};

struct ProcessInfo : Object {
  static Class objc_class;
  ProcessInfo() : Object(objc_class) {}

  ProcessInfo* shared() { return autoreleased(new ProcessInfo); }
  String* version() { return autoreleased(new String(format("Version %d.0 (simulated)", settings.profile->macos))); }
  Bool is_at_least(SystemVersion wanted) {
    return std::pair<int64_t, int64_t>(settings.profile->macos, 0) >=
           std::pair(wanted.major_version, wanted.minor_version);
  }
};

Class ProcessInfo::objc_class("NSProcessInfo",
                              {method<&ProcessInfo::version>("operatingSystemVersionString"),
                               method<&ProcessInfo::is_at_least>("isOperatingSystemAtLeastVersion:")},
                              nullptr, 0, {method<&ProcessInfo::shared>("processInfo")});
