// An emulated GPU. Blocks run one after another and threads are fibers, both in a seeded order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// tests/emulation.py mirrors these two.
struct Settings {
  int64_t seed;
  int64_t multiprocessors;
  int64_t scratch_shortfall;  // Bytes taken off the end of each scratch array.
  char removed_barrier[64];   // "file.cu:line"
};

struct Counters {
  int64_t launches;
  int64_t syncs;
  int64_t pair_tests;
  int64_t most_pair_tests;  // Of any one block.
  int64_t warp_operations;  // Ballots and shuffles; a tree search has one for each node.
  int64_t barriers;         // In a row: each launch adds the most that one of its blocks passed.
  int64_t scratch_bytes;
};

extern Settings settings;
extern Counters counters;

// Stops the running kernel, if any. The call then throws the first failure.
void fail(const std::string& message);
void throw_if_failed();

// scheduler.cpp

struct Closure {
  void (*call)(const void*);
  const void* data;
  size_t bytes;
};
void run_grid(dim3 blocks, int threads, Closure kernel);
void block_barrier(const char* file, int line);
// A barrier that also gives the number of threads that vote.
int count_at_barrier(bool vote, int line);
enum WarpOperation { kBallot, kShuffle, kShuffleXor, kShuffleUp, kWarpBarrier };
// Waits for the whole warp, and gives what each lane passed. Only kWarpBarrier orders memory.
const uint32_t* warp_exchange(WarpOperation operation, unsigned mask, uint32_t value);
bool in_kernel();
bool is_thread_private(const void* address);

// memory.cpp

enum class Use { kRead, kWrite, kAtomic };
enum class Space { kInput, kGlobal, kShared, kMapped };

// Makes memory known to the device. All but inputs is poisoned, and watched `granule` bytes at a
// time.
void add_region(const void* memory, size_t bytes, Space space, int granule);
void* allocate(size_t bytes, Space space);
void* shared_instance(const void* type, size_t bytes);
void release_regions();

void check_access(const void* address, size_t bytes, Use use);

void note_launch();
void note_block();
void note_barrier();
void note_warp_barrier(int warp);
void note_sync();

}  // namespace emulator
