// Simdgroup functions. Lanes that have returned, or wait at a threadgroup barrier, are inactive.
#include <bit>
#include <cmath>

#include "control/control.h"
#include "gpu/threadgroup.h"
#include "gpu/tracker.h"

using metalsim::Element;
using metalsim::Simd;

constexpr unsigned max_simd_width = 32;
// What Metal leaves undefined: a NaN, or a huge integer.
constexpr unsigned undefined_bits = 0xffffffff;

static bool is_active(const Lane& lane) { return lane.waiting == Waiting::for_simdgroup; }

template <class T> static unsigned combine_as(Simd operation, unsigned left_bits, unsigned right_bits) {
  T left = std::bit_cast<T>(left_bits), right = std::bit_cast<T>(right_bits);
  switch (operation) {
    case Simd::max: return left != left || left < right ? right_bits : left_bits;
    case Simd::min: return left != left || right < left ? right_bits : left_bits;
    case Simd::bit_and: return left_bits & right_bits;
    case Simd::bit_or: return left_bits | right_bits;
    case Simd::first: return left_bits;
    default: return std::is_integral_v<T> ? left_bits + right_bits : std::bit_cast<unsigned>(T(left + right));
  }
}

static unsigned combine(const Lane& call, unsigned left, unsigned right) {
  if (call.element == Element::f32) return combine_as<float>(call.operation, left, right);
  return call.element == Element::i32 ? combine_as<int>(call.operation, left, right)
                                      : combine_as<unsigned>(call.operation, left, right);
}

static void reduce(const Lane& call, std::span<Lane> lanes) {
  unsigned values[max_simd_width], count = 0;
  for (const Lane& lane : lanes) {
    if (is_active(lane)) values[count++] = lane.bits;
  }
  for (unsigned distance = 1; distance < count; distance *= 2) {
    for (unsigned i = 0; i + distance < count; i += 2 * distance)
      values[i] = combine(call, values[i], values[i + distance]);
  }
  for (Lane& lane : lanes) lane.bits = values[0];
}

static void scan(const Lane& call, std::span<Lane> lanes) {
  unsigned total = 0;
  for (Lane& lane : lanes) {
    if (!is_active(lane)) continue;
    unsigned before = std::exchange(total, combine(call, total, lane.bits));
    lane.bits = call.operation == Simd::prefix_inclusive ? total : before;
  }
}

static void shuffle(Threadgroup& group, const Lane& call, std::span<Lane> lanes) {
  unsigned values[max_simd_width];
  for (unsigned i = 0; i < lanes.size(); i++) values[i] = is_active(lanes[i]) ? lanes[i].bits : undefined_bits;
  for (unsigned i = 0; i < lanes.size(); i++) {
    if (!is_active(lanes[i])) continue;
    unsigned argument = lanes[i].argument, source = argument;
    if (call.operation != Simd::shuffle && argument != call.argument)
      group.fault(0, "the shuffle on line %d needs one distance for all lanes", call.line);
    if (call.operation == Simd::shuffle_xor) source = i ^ argument;
    if (call.operation == Simd::shuffle_up) source = i >= argument ? i - argument : i;
    if (call.operation == Simd::shuffle_down) source = i + argument < group.dispatch->simd_width ? i + argument : i;
    lanes[i].bits = source < lanes.size() ? values[source] : undefined_bits;
  }
}

static void require_whole_simdgroup(Threadgroup& group, const Lane& call, std::span<Lane> lanes) {
  bool agree = std::all_of(lanes.begin(), lanes.end(), [&](const Lane& lane) {
    return is_active(lane) && lane.bits == call.bits && lane.argument == call.argument;
  });
  if (!agree || lanes.size() != group.dispatch->simd_width) {
    group.fault(0, "the call on line %d needs all lanes of a simdgroup, with the same arguments", call.line);
  }
}

bool complete_simd_call(Threadgroup& group, std::span<Lane> lanes) {
  auto first = std::find_if(lanes.begin(), lanes.end(), is_active);
  if (first == lanes.end()) return false;
  const Lane call = *first;
  for (const Lane& lane : lanes) {
    if (is_active(lane) && (lane.line != call.line || lane.operation != call.operation)) {
      group.fault(0, "lanes of one simdgroup wait in different calls, on lines %d and %d", call.line, lane.line);
    }
  }
  switch (call.operation) {
    case Simd::barrier:
      if (lanes.size() == group.dispatch->simd_width) require_whole_simdgroup(group, call, lanes);
      if (group.tracker) group.tracker->fence_simdgroup(call.index, call.argument);
      break;
    case Simd::converge: require_whole_simdgroup(group, call, lanes); break;
    case Simd::shuffle:
    case Simd::shuffle_xor:
    case Simd::shuffle_up:
    case Simd::shuffle_down:
      if (!settings.broken_simd) shuffle(group, call, lanes);
      break;
    case Simd::prefix_inclusive:
    case Simd::prefix_exclusive:
      if (!settings.broken_simd) scan(call, lanes);
      break;
    default:
      if (!settings.broken_simd) reduce(call, lanes);
  }
  for (Lane& lane : lanes) {
    if (is_active(lane)) lane.waiting = Waiting::no;
  }
  return true;
}

unsigned metalsim::metalsim_simd(Simd operation, Element element, unsigned bits, unsigned argument, int line) {
  Threadgroup& group = *running;
  Lane& lane = *group.lane;
  lane.operation = operation;
  lane.element = element;
  lane.bits = bits;
  lane.argument = argument;
  lane.line = line;
  group.wait(Waiting::for_simdgroup);
  return lane.bits;
}
