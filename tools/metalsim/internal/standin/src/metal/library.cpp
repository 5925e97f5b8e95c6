// From source to pipeline.
#include "metal/objects.h"

// MTLLibraryError
constexpr long error_compile_failure = 3;

void CompileOptions::set_math_mode(int64_t mode) {
  constexpr int64_t safe = 0, fast = 2;
  if (REQUIRE(mode >= safe && mode <= fast, "%ld is no MTLMathMode", mode)) fast_math = mode != safe;
}

void CompileOptions::set_math_functions(int64_t functions) {
  constexpr int64_t fast = 0, precise = 1;
  if (REQUIRE(functions == fast || functions == precise, "%ld is no MTLMathFloatingPointFunctions", functions))
    fast_functions = functions == fast;
}

Class CompileOptions::objc_class("MTLCompileOptions",
                                 {
                                     method<&CompileOptions::set_language_version>("setLanguageVersion:"),
                                     method<&CompileOptions::set_fast_math_enabled>("setFastMathEnabled:"),
                                     method<&CompileOptions::set_math_mode>("setMathMode:", 15),
                                     method<&CompileOptions::set_math_functions>("setMathFloatingPointFunctions:", 15),
                                 },
                                 make_object<CompileOptions>);

Library* Device::new_library(String* source, Nullable<CompileOptions> given, Error** error) {
  const CompileOptions* options = given.object;
  if (!REQUIRE(options && options->language,
               "the language version is not set, and its default follows the host's SDK") ||
      !REQUIRE(options->fast_math, "the math mode is not set, and its default is fast")) {
    return nullptr;
  }
  constexpr int versions[] = {200, 210, 220, 230, 240, 300, 310, 320, 400};
  if (options->language > profile.language ||
      std::find(std::begin(versions), std::end(versions), options->language) == std::end(versions)) {
    return fail_with(error, error_compile_failure,
                     format("language version %d is not supported on macOS %d", options->language, profile.macos));
  }
  if (injected("library", source->text))
    return fail_with(error, error_compile_failure, "program_source:1:1: error: injected failure");
  std::string diagnostics;
  const Module* module =
      compile_module(source->text, {options->language, *options->fast_math, options->fast_functions}, diagnostics);
  if (!module) return fail_with(error, error_compile_failure, diagnostics);
  counters.libraries++;
  return new Library(this, module, source->text);
}

void Library::dispose() {
  std::string().swap(source);
  Resource::dispose();
}

Function* Library::new_function(String* name) {
  for (const Kernel& kernel : module->kernels) {
    if (kernel.name == name->text) return new Function(this, &kernel);
  }
  return nullptr;
}

Class Library::objc_class("MTLLibrary", {method<&Library::new_function>("newFunctionWithName:")});

void Function::dispose() {
  library = {};
  Resource::dispose();
}

Class Function::objc_class("MTLFunction", {});

Pipeline* Device::new_pipeline(Function* function, Error** error) {
  const Kernel* kernel = function->kernel;
  if (!REQUIRE(function->owner == this, "a function of another device cannot make a pipeline")) return nullptr;
  if (injected("pipeline", function->library->source))
    return fail_with(error, error_compile_failure, "injected failure of the GPU's compiler");
  if (kernel->module->uses_matrices && !profile.has_matrices)
    return fail_with(error, error_compile_failure, "this GPU has no simdgroup_matrix");
  unsigned limit = settings.max_pipeline_threads ? settings.max_pipeline_threads : max_threadgroup_threads;
  return new Pipeline(this, kernel, kernel->max_threads ? std::min(limit, kernel->max_threads) : limit);
}

Class Pipeline::objc_class("MTLComputePipelineState",
                           {
                               method<&Pipeline::max_threads>("maxTotalThreadsPerThreadgroup"),
                               method<&Pipeline::execution_width>("threadExecutionWidth"),
                               method<&Pipeline::static_threadgroup_memory>("staticThreadgroupMemoryLength"),
                           });
