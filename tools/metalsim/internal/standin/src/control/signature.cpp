// Tells a test how a kernel takes its arguments.
#include "control/control.h"
#include "gpu/module.h"

static std::string json_of(const Field& field) {
  constexpr const char* numbers[] = {"natural", "integer", "real", "other"};
  return format(R"({"Path":"%s","Number":"%s","Offset":%u,"Size":%u})", field.name.c_str(), numbers[int(field.number)],
                field.offset, field.size);
}

template <class T> static std::string json_of(const std::vector<T>& items);

static std::string json_of(const Parameter& parameter) {
  constexpr const char* spaces[] = {"device", "device const", "constant", "constant", "threadgroup"};
  return format(R"({"Name":"%s","Space":"%s","Index":%u,"Size":%u,"Fields":%s})", parameter.name.c_str(),
                spaces[int(parameter.space)], parameter.index, parameter.size, json_of(parameter.fields).c_str());
}

template <class T> static std::string json_of(const std::vector<T>& items) {
  std::string list;
  for (const T& item : items) list += (list.empty() ? "" : ",") + json_of(item);
  return "[" + list + "]";
}

// Returns the bound parameters of a source's one kernel, in JSON, or else the compiler's messages.
EXPORT const char* metalsim_signature(const char* source, int language) {
  std::string diagnostics = "the source must have one kernel";
  const Module* module = compile_module(source, {language, false, false}, diagnostics);
  return hand_over(module && module->kernels.size() == 1 ? json_of(module->kernels[0].parameters) : diagnostics);
}
