// A compiled source, and the signatures of its kernels.
#pragma once

#include <string>
#include <vector>

#include "abi.h"

struct Field {
  std::string name;
  metalsim::Number number;
  unsigned offset, size;
};

struct Parameter {
  std::string name;
  metalsim::Space space;
  unsigned index;
  // Of the type that the parameter points to.
  unsigned size, alignment;
  std::vector<Field> fields;
};

struct Module;

struct Kernel {
  const Module* module;
  std::string name;
  void (*entry)(const metalsim::Thread*);
  // The limit that the source declares, or 0.
  unsigned max_threads;
  std::vector<Parameter> parameters;
};

struct Range {
  uintptr_t begin = 0, end = 0;

  bool holds(uintptr_t address, size_t size) const {
    return address >= begin && address <= end && size <= end - address;
  }
  bool meets(uintptr_t address, size_t size) const { return address < end && address + size > begin; }
};

// A table of a checked module, and the unused bytes that ASan lays after it.
struct Table {
  const char* name;
  Range redzone;
};

// A module stays loaded for the life of the process.
struct Module {
  std::string path;
  bool checked;
  bool uses_matrices;
  Range image;
  std::vector<Table> tables;
  std::vector<Kernel> kernels;

  // Names the source line of an instruction, where the module has line tables.
  std::string locate(uintptr_t instruction) const;
};

struct CompileRequest {
  int language;
  bool fast_math, fast_functions;
};

// Returns null, with the compiler's messages, for a source that does not compile.
const Module* compile_module(const std::string& source, CompileRequest request, std::string& diagnostics);
