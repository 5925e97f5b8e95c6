// The parts of Foundation that Metal's calls take and return.
#pragma once

#include <vector>

#include "objc/object.h"

struct String : Object {
  static Class objc_class;
  explicit String(std::string text = {}) : Object(objc_class), text(std::move(text)) {}

  String* init_with_utf8(const char* bytes);
  const char* utf8() { return text.c_str(); }
  // A pointer from UTF8String dies with the string.
  void dispose() override {
    text.resize(std::min<size_t>(text.size(), 256));
    std::fill(text.begin(), text.end(), '?');
    text.shrink_to_fit();
  }

  std::string text;
};

struct Error : Object {
  static Class objc_class;
  Error(long number, std::string text) : Object(objc_class), number(number), text(std::move(text)) {}

  long code() { return number; }
  String* description() { return autoreleased(new String(text)); }

  long number;
  std::string text;
};

// Fills an NSError** argument, which may be null, and yields nil.
inline std::nullptr_t fail_with(Error** destination, long code, std::string text) {
  if (destination) *destination = autoreleased(new Error(code, std::move(text)));
  return nullptr;
}

struct Array : Object {
  static Class objc_class;
  Array() : Object(objc_class) {}

  uint64_t count() { return items.size(); }
  Object* at(uint64_t index);
  void dispose() override { items.clear(); }

  std::vector<Held<Object>> items;
};
