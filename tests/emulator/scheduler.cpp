// Runs a grid. Each warp runs as far as it can before the next starts, which is the schedule most
// likely to show a missing barrier.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#include "machine.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

Settings settings;
Counters counters;

namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = (256 << 10) + 320;  // Not a power of two, or they share cache sets.

// swapcontext makes a system call for each switch. These builtins do not.
using Jump = void* [5];

enum class State { kNew, kReady, kAtWarpOperation, kAtBarrier, kDone };

struct Fiber {
  Jump start, resume;
  State state;
  int operation;  // A warp operation, or a barrier's line.
  uint32_t value;
};

Fiber fibers[kMaxThreads];
char* stacks;
Jump scheduler;
Fiber* running;
Closure kernel;
uint32_t exchanged[32];
int barrier_votes;
std::string failure;

[[noreturn]] __attribute__((noinline)) void jump(Jump to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) void switch_to(Jump from, Jump to) {
  if (!__builtin_setjmp(from)) jump(to);
}

// This frame never ends, so a fiber can start again here after any kernel, finished or not.
void fiber_main() {
  if (!__builtin_setjmp(running->start)) jump(scheduler);
  kernel.call(kernel.data);
  running->state = State::kDone;
  jump(scheduler);
}

__attribute__((noinline)) void create_fiber(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + thread * kStackBytes, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  running = fibers + thread;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
  running = nullptr;
}

void create_fibers() {
  stacks = static_cast<char*>(mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  for (int thread = 0; thread < kMaxThreads; ++thread) create_fiber(thread);
}

void wait(State state, int operation) {
  running->state = state;
  running->operation = operation;
  switch_to(running->resume, scheduler);
}

void refuse(const std::string& message) {
  fail(message);
  throw_if_failed();
}

bool agree(const Fiber* first, int count) {
  return std::all_of(first, first + count, [&](const Fiber& fiber) {
    return fiber.state == first->state &&
           (fiber.state == State::kDone || fiber.operation == first->operation);
  });
}

// Until each lane is at a barrier or done.
void run_warp(int first, std::minstd_rand& random) {
  Fiber* lanes = fibers + first;
  while (true) {
    const unsigned shuffle = random() >> 8;
    bool exchanges = false;
    for (unsigned k = 0; k < 32; ++k) {
      const int lane = (k * (shuffle | 1) + (shuffle >> 5)) % 32;
      threadIdx.x = first + lane;
      running = lanes + lane;
      switch_to(scheduler, running->state == State::kNew ? running->start : running->resume);
      running = nullptr;
      throw_if_failed();
      exchanges |= lanes[lane].state == State::kAtWarpOperation;
    }
    if (!exchanges) return;
    ++counters.warp_operations;
    if (!agree(lanes, 32)) refuse("a warp operation's mask names a lane that does not execute it");
    if (lanes[0].operation == kWarpBarrier) note_warp_barrier(first / 32);
    for (int lane = 0; lane < 32; ++lane) exchanged[lane] = lanes[lane].value;
  }
}

// Returns the number of barriers passed.
int64_t run_block(int threads, std::minstd_rand& random) {
  note_block();
  for (int thread = 0; thread < threads; ++thread) fibers[thread].state = State::kNew;
  int warps[kMaxThreads / 32];
  std::iota(warps, warps + threads / 32, 0);
  for (int64_t barriers = 0;; ++barriers) {
    std::shuffle(warps, warps + threads / 32, random);
    for (int k = 0; k < threads / 32; ++k) run_warp(warps[k] * 32, random);
    if (!agree(fibers, threads)) refuse("divergent barrier: not every thread reaches the same one");
    if (fibers[0].state == State::kDone) return barriers;
    barrier_votes =
        std::count_if(fibers, fibers + threads, [](Fiber& fiber) { return fiber.value; });
    note_barrier();
  }
}

}  // namespace

void fail(const std::string& message) {
  if (failure.empty()) failure = "emulator: " + message;
  if (running) jump(scheduler);
}

void throw_if_failed() {
  if (!failure.empty()) throw std::runtime_error(std::exchange(failure, {}));
}

bool in_kernel() { return running; }

bool is_thread_private(const void* address) {
  const auto within = [address](const void* begin, size_t bytes) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin) < bytes;
  };
  return within(stacks + threadIdx.x * kStackBytes, kStackBytes) ||
         within(kernel.data, kernel.bytes);
}

void block_barrier(const char* file, int line) {
  if (settings.removed_barrier[0]) {
    char place[sizeof(settings.removed_barrier)];
    snprintf(place, sizeof(place), "%s:%d", basename(file), line);
    if (strcmp(place, settings.removed_barrier) == 0) return;
  }
  wait(State::kAtBarrier, line);
}

int count_at_barrier(bool vote, int line) {
  running->value = vote;
  wait(State::kAtBarrier, line);
  return barrier_votes;
}

const uint32_t* warp_exchange(WarpOperation operation, unsigned mask, uint32_t value) {
  if (mask != 0xffffffffu) fail("a warp operation's mask is not the whole warp");
  running->value = value;
  wait(State::kAtWarpOperation, operation);
  return exchanged;
}

void run_grid(dim3 blocks, int threads, Closure closure) {
  throw_if_failed();
  if (!blocks.x || !blocks.y || !blocks.z) refuse("empty grid");
  if (blocks.x >> 31 || blocks.y > 65535 || blocks.z > 65535) refuse("grid is too large");
  if (threads > kMaxThreads) refuse("too many threads");
  if (threads <= 0 || threads % 32) refuse("a block is not made of whole warps");
  if (!stacks) create_fibers();
  kernel = closure;
  gridDim = blocks;
  blockDim = threads;
  std::minstd_rand random(settings.seed * 1009 + ++counters.launches);
  std::vector<int64_t> order(int64_t{blocks.x} * blocks.y * blocks.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  note_launch();
  int64_t barriers = 0;
  for (const int64_t block : order) {
    blockIdx = dim3(block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y);
    const int64_t earlier_tests = counters.pair_tests;
    barriers = std::max(barriers, run_block(threads, random));
    counters.most_pair_tests =
        std::max(counters.most_pair_tests, counters.pair_tests - earlier_tests);
  }
  counters.barriers += barriers;
}

}  // namespace emulator
