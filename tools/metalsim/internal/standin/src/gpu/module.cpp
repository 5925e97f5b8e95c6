// Compiles a source with the program that this library carries, and loads the result.
#include "gpu/module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "control/control.h"

asm(".section .rodata\nmetalsim_program_begin: .incbin \"" METALSIM_PROGRAM "\"\nmetalsim_program_end:\n.text");
extern "C" __attribute__((visibility("hidden"))) const char metalsim_program_begin[], metalsim_program_end[];

static std::string descriptor_path(int descriptor) { return format("/proc/self/fd/%d", descriptor); }

static int memory_file(std::string_view contents) {
  int descriptor = memfd_create("metalsim", MFD_CLOEXEC);
  if (descriptor < 0 || pwrite(descriptor, contents.data(), contents.size(), 0) != ssize_t(contents.size())) abort();
  return descriptor;
}

static std::string read_file(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

// Runs a program to its end, and collects both of its outputs.
static bool run_program(std::vector<std::string> command, std::string_view input, std::string& output) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  int input_file = memory_file(input), output_file = memory_file("");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input_file, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_file, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_file, STDERR_FILENO);
  pid_t child;
  int status = -1, error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  while (!error && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  output = error ? format("cannot run %s: %s", arguments[0], strerror(error)) : read_file(descriptor_path(output_file));
  posix_spawn_file_actions_destroy(&actions);
  close(input_file);
  close(output_file);
  return status == 0;
}

static std::string compiler_path() {
  static int descriptor = [] {
    // A file that is open for writing cannot be executed.
    int writable = memory_file({metalsim_program_begin, metalsim_program_end});
    int readable = open(descriptor_path(writable).c_str(), O_RDONLY | O_CLOEXEC);
    close(writable);
    return readable;
  }();
  return descriptor_path(descriptor);
}

struct metalsim::Signatures {
  Module* module;
};

void metalsim::metalsim_declare_kernel(Signatures* signatures, const char* name, Address entry, unsigned max_threads) {
  signatures->module->kernels.push_back(
      {signatures->module, name, reinterpret_cast<void (*)(const Thread*)>(entry), max_threads, {}});
}

void metalsim::metalsim_declare_parameter(Signatures* signatures, const char* name, Space space, unsigned index,
                                          unsigned size, unsigned alignment) {
  signatures->module->kernels.back().parameters.push_back({name, space, index, size, alignment, {}});
}

void metalsim::metalsim_declare_field(Signatures* signatures, const char* name, Number number, unsigned offset,
                                      unsigned size) {
  signatures->module->kernels.back().parameters.back().fields.push_back({name, number, offset, size});
}

static std::mutex modules_lock;
static Module* module_being_loaded;

// ASan's description of a global, which a checked module's constructor hands over.
struct SanitizedGlobal {
  uintptr_t begin, size, size_with_redzone;
  const char* name;
  uintptr_t unused[4];
};

EXPORT void __asan_register_globals(const SanitizedGlobal* globals, size_t count) {
  for (const SanitizedGlobal* global = globals; global < globals + count; global++) {
    module_being_loaded->tables.push_back(
        {global->name, {global->begin + global->size, global->begin + global->size_with_redzone}});
  }
}

static int find_image(dl_phdr_info* loaded, size_t, void* wanted) {
  Module& module = *static_cast<Module*>(wanted);
  if (module.path != loaded->dlpi_name) return 0;
  module.image = {loaded->dlpi_addr, loaded->dlpi_addr};
  for (const ElfW(Phdr)* segment = loaded->dlpi_phdr; segment < loaded->dlpi_phdr + loaded->dlpi_phnum; segment++) {
    module.image.end = std::max(module.image.end, loaded->dlpi_addr + segment->p_vaddr + segment->p_memsz);
  }
  return 1;
}

static const Module* load_module(const std::string& path, std::string& diagnostics) {
  // A module calls back into this library, however the host opened it.
  Dl_info self;
  dladdr(reinterpret_cast<void*>(load_module), &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  if (dlsym(dlopen(nullptr, RTLD_NOW), "metalsim_simd") != reinterpret_cast<void*>(metalsim::metalsim_simd)) {
    diagnostics = "another copy of the stand-in already runs kernels in this process";
    return nullptr;
  }

  // Two sources that preprocess alike share one file, which the loader maps once.
  static std::map<void*, Module*> by_handle;
  Module draft{path, settings.checked, read_file(path).find("metalsim_matrix_") != path.npos, {}, {}, {}};
  module_being_loaded = &draft;
  void* handle = dlopen(path.c_str(), RTLD_NOW);
  if (!handle) {
    diagnostics = dlerror();
    return nullptr;
  }
  Module*& module = by_handle[handle];
  if (module) return module;
  module = new Module(std::move(draft));
  dl_iterate_phdr(find_image, module);
  metalsim::Signatures signatures{module};
  reinterpret_cast<decltype(&metalsim::metalsim_describe)>(dlsym(handle, "metalsim_describe"))(&signatures);
  return module;
}

const Module* compile_module(const std::string& source, CompileRequest request, std::string& diagnostics) {
  std::vector<std::string> command = {compiler_path(),
                                      "compile",
                                      "-arch=" METALSIM_ARCH,
                                      format("-version=%d", request.language),
                                      format("-checked=%d", settings.checked),
                                      format("-fast-math=%d", request.fast_math),
                                      format("-fast-functions=%d", request.fast_functions)};
  std::string key = source;
  for (const std::string& word : command) key += word;

  static std::map<std::string, const Module*> by_source;
  std::unique_lock guard(modules_lock);
  if (auto known = by_source.find(key); known != by_source.end()) return known->second;
  guard.unlock();
  std::string output;
  if (!run_program(command, source, output)) {
    diagnostics = output;
    return nullptr;
  }
  guard.lock();
  const Module* module = load_module(output, diagnostics);
  if (module) by_source[key] = module;
  return module;
}

std::string Module::locate(uintptr_t instruction) const {
  std::string lines;
  if (!checked || !image.holds(instruction, 1) ||
      !run_program({"llvm-symbolizer-19", "--functions=none", "--basenames", "--obj=" + path,
                    format("%#lx", instruction - image.begin)},
                   "", lines)) {
    return "";
  }
  std::string places;
  std::istringstream frames(lines);
  for (std::string frame; frames >> frame;) places += (places.empty() ? " at " : ", from ") + frame;
  return places;
}
