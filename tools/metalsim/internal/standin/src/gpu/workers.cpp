// Spreads the threadgroups of a dispatch over one worker thread for each core.
#include <sched.h>
#include <signal.h>
#include <ucontext.h>

#include <condition_variable>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>

#include "control/control.h"
#include "gpu/tracker.h"

constexpr int fault_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
static struct sigaction host_handlers[NSIG];

// Turns a kernel's crash into a failed command buffer. Any other signal is the Go runtime's.
static void on_signal(int number, siginfo_t* details, void* raw_context) {
  if (!running || !running->lane) {
    if (host_handlers[number].sa_flags & SA_SIGINFO)
      return host_handlers[number].sa_sigaction(number, details, raw_context);
    sigaction(number, &host_handlers[number], nullptr);
    return;
  }
  ucontext_t* context = static_cast<ucontext_t*>(raw_context);
  pthread_sigmask(SIG_SETMASK, &context->uc_sigmask, nullptr);
#if defined(__x86_64__)
  uintptr_t instruction = context->uc_mcontext.gregs[REG_RIP];
#else
  uintptr_t instruction = context->uc_mcontext.pc;
#endif
  running->fault(instruction, "%s at address %p: an access out of bounds or misaligned, or an invalid operation",
                 strsignal(number), details->si_addr);
}

static void catch_kernel_signals() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (int number : fault_signals) sigdelset(&blocked, number);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
  stack_t handler_stack{.ss_sp = reserve_memory(stack_bytes), .ss_flags = 0, .ss_size = stack_bytes};
  sigaltstack(&handler_stack, nullptr);
}

// Metal may flush subnormal floats to zero, so the stand-in does. Subnormal halves are kept.
static void flush_subnormal_floats() {
#if defined(__x86_64__)
  constexpr unsigned results_and_operands = 1 << 15 | 1 << 6;
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | results_and_operands);
#else
  constexpr uint64_t flush_to_zero = 1 << 24;
  __builtin_arm_wsr64("fpcr", __builtin_arm_rsr64("fpcr") | flush_to_zero);
#endif
}

// The threadgroups that are to run, in the order to run them.
class Selection {
 public:
  explicit Selection(const Dispatch& dispatch) : grid_(dispatch.grid), taken_(grid_) {
    for (unsigned& extent : taken_) {
      if (settings.execution == Execution::ends) extent = std::min(extent, 2u);
    }
  }

  uint64_t size() const { return uint64_t(taken_[0]) * taken_[1] * taken_[2]; }

  std::array<unsigned, 3> operator[](uint64_t number) const {
    if (settings.reversed) number = size() - 1 - number;
    std::array<unsigned, 3> position;
    for (int axis = 0; axis < 3; number /= taken_[axis++]) {
      position[axis] = number % taken_[axis];
      if (position[axis] == taken_[axis] - 1) position[axis] = grid_[axis] - 1;
    }
    return position;
  }

 private:
  std::array<unsigned, 3> grid_, taken_;
};

class Workers {
 public:
  Workers() {
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    sigfillset(&action.sa_mask);
    for (int number : fault_signals) sigaction(number, &action, &host_handlers[number]);

    cpu_set_t cores;
    sched_getaffinity(0, sizeof(cores), &cores);
    for (int i = 0; i < CPU_COUNT(&cores); i++) groups_.push_back(new Threadgroup);
    for (size_t i = 0; i < groups_.size(); i++) std::thread(&Workers::work, this, i).detach();
  }

  std::string run(const std::vector<Dispatch>& dispatches) {
    std::lock_guard one_encoder(gpu_lock_);
    std::optional<Tracker> tracker;
    for (const Dispatch& dispatch : dispatches) {
      bool checked = dispatch.kernel->module->checked;
      if (checked && !tracker) tracker.emplace(*groups_[0], dispatches);
      if (tracker) tracker->begin_dispatch(dispatch);

      std::unique_lock guard(lock_);
      dispatch_ = &dispatch;
      tracker_ = checked ? &*tracker : nullptr;
      next_threadgroup_ = 0;
      invited_ = busy_ = checked ? 1 : std::min<uint64_t>(groups_.size(), Selection(dispatch).size());
      generation_++;
      work_ready_.notify_all();
      work_done_.wait(guard, [&] { return busy_ == 0; });
      if (const Threadgroup* failed = std::exchange(failed_, nullptr))
        return failed->failure + dispatch.kernel->module->locate(failed->failed_instruction);
    }
    return "";
  }

 private:
  void work(size_t number) {
    catch_kernel_signals();
    running = groups_[number];
    std::unique_lock guard(lock_);
    for (uint64_t seen = 0;;) {
      work_ready_.wait(guard, [&] { return generation_ != seen && number < invited_; });
      seen = generation_;
      guard.unlock();
      bool succeeded = run_threadgroups(*running);
      guard.lock();
      if (!succeeded) failed_ = running;
      if (--busy_ == 0) work_done_.notify_one();
    }
  }

  bool run_threadgroups(Threadgroup& group) {
    // A signal handler starts with the default mode, and after a fault it never returns.
    flush_subnormal_floats();
    const Selection selection(*dispatch_);
    group.begin(*dispatch_, tracker_);
    for (uint64_t number; (number = next_threadgroup_++) < selection.size();) {
      counters.threadgroups.fetch_add(1, std::memory_order_relaxed);
      if (group.run(selection[number])) continue;
      next_threadgroup_ = selection.size();
      return false;
    }
    return true;
  }

  std::vector<Threadgroup*> groups_;
  std::mutex gpu_lock_, lock_;
  std::condition_variable work_ready_, work_done_;
  uint64_t generation_ = 0;
  size_t invited_ = 0, busy_ = 0;
  const Dispatch* dispatch_;
  Tracker* tracker_;
  std::atomic<uint64_t> next_threadgroup_;
  const Threadgroup* failed_ = nullptr;
};

std::string execute(const std::vector<Dispatch>& dispatches) {
  if (dispatches.empty()) return "";
  // The workers outlive static destructors.
  static Workers* workers = new Workers;
  return workers->run(dispatches);
}
