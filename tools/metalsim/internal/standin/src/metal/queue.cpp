// Queues and command buffers. Work runs as late as Metal would allow, so a host that reads a result
// before it waits sees the old bytes every time.
#include <chrono>

#include "metal/objects.h"

constexpr unsigned max_unfinished_command_buffers = 64;

// MTLCommandBufferError
constexpr long error_timeout = 2, error_page_fault = 3, error_out_of_memory = 8;

Queue* Device::new_queue() { return injected("queue") ? nullptr : new Queue(this); }

void Queue::dispose() {
  residency_sets.clear();
  Resource::dispose();
}

CommandBuffer* Queue::command_buffer() {
  if (injected("command-buffer")) return nullptr;
  std::lock_guard guard(lock);
  if (unfinished >= max_unfinished_command_buffers) {
    if (!REQUIRE(!committed.empty(), "%u command buffers are uncommitted, so commandBuffer would block for ever",
                 unfinished.load()))
      return nullptr;
    run_through(committed.front());
  }
  unfinished++;
  return autoreleased(new CommandBuffer(this));
}

void Queue::run_through(CommandBuffer* last) {
  Held<CommandBuffer> kept(last);
  std::lock_guard guard(lock);
  for (; last->status == Status::committed; committed.pop_front()) committed.front()->run();
}

Class Queue::objc_class("MTLCommandQueue", {
                                               method<&Queue::command_buffer>("commandBuffer"),
                                               method<&Queue::add_residency_set>("addResidencySet:", 15),
                                               method<&Queue::remove_residency_set>("removeResidencySet:", 15),
                                               method<&Resource::device>("device"),
                                               method<&Resource::set_label>("setLabel:"),
                                           });

void CommandBuffer::commit() {
  if (!REQUIRE(status == Status::not_enqueued, "a command buffer was committed twice") ||
      !REQUIRE(!is_encoding, "a command buffer was committed before endEncoding")) {
    return;
  }
  counters.command_buffers++;
  std::lock_guard guard(queue->lock);
  status = Status::committed;
  queue->committed.emplace_back(this);
}

void CommandBuffer::wait() {
  if (REQUIRE(status != Status::not_enqueued, "waitUntilCompleted before commit would block for ever"))
    queue->run_through(this);
}

// A host that polls sees the work unfinished once.
Status CommandBuffer::poll() {
  if (status == Status::committed && std::exchange(was_polled, true)) queue->run_through(this);
  return status;
}

static double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void CommandBuffer::run() {
  auto fail = [&](long code, const std::string& text) {
    failure = new Error(code, text);
    failure->release();
  };
  started = seconds_now();
  if (injected("timeout")) fail(error_timeout, "Caused GPU Timeout Error (injected)");
  else if (injected("out-of-memory")) fail(error_out_of_memory, "Insufficient Memory (injected)");
  for (auto pass = passes.begin(); pass != passes.end() && !failure; ++pass) {
    std::string fault = execute(*pass);
    if (!REQUIRE(fault.empty(), "%s", fault.c_str())) fail(error_page_fault, fault);
  }
  ended = seconds_now();
  forget_work();
  queue->unfinished--;
  status = failure ? Status::error : Status::completed;
}

void CommandBuffer::forget_work() {
  passes = decltype(passes)();
  used = decltype(used)();
  copied_bytes = decltype(copied_bytes)();
}

void CommandBuffer::dispose() {
  if (status == Status::not_enqueued) queue->unfinished--;
  forget_work();
  failure = {};
  queue = {};
  Resource::dispose();
}

Class CommandBuffer::objc_class("MTLCommandBuffer",
                                {
                                    method<&CommandBuffer::serial_encoder>("computeCommandEncoder"),
                                    method<&CommandBuffer::encoder>("computeCommandEncoderWithDispatchType:"),
                                    method<&CommandBuffer::commit>("commit"),
                                    method<&CommandBuffer::wait>("waitUntilCompleted"),
                                    method<&CommandBuffer::poll>("status"),
                                    method<&CommandBuffer::error>("error"),
                                    method<&CommandBuffer::start_time>("GPUStartTime"),
                                    method<&CommandBuffer::end_time>("GPUEndTime"),
                                    method<&CommandBuffer::command_queue>("commandQueue"),
                                    method<&Resource::device>("device"),
                                    method<&Resource::set_label>("setLabel:"),
                                });
