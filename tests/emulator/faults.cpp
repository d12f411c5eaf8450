// Kernels and launches that are wrong on purpose, to show that the emulator notices.
#include <cstring>
#include <stdexcept>

#include "cuda/collectives.cuh"

namespace boxnms::cuda {
namespace {

struct alignas(16) Quad {
  unsigned of[4];
};

struct Words {
  unsigned of[64];
};

struct Huge {
  unsigned of[12289];
};

// Each thread reads what another has written.
template <int kDistance, bool kHasWarpBarrier>
void pass_on(unsigned* out) {
  shared<Words>().of[thread()] = 0;
  __syncthreads();
  shared<Words>().of[thread()] = thread();
  if (kHasWarpBarrier) __syncwarp();
  out[thread()] = shared<Words>().of[thread() ^ kDistance];
}

void commit(const std::string& fault) {
  auto* memory =
      static_cast<unsigned*>(emulator::allocate(sizeof(Words), emulator::Space::kGlobal));
  const auto run = [&](void (*kernel)(unsigned*), dim3 blocks = 1, int threads = 64) {
    launch(kernel, blocks, threads, nullptr, memory);
  };
  const auto fill = [](unsigned* out) { out[thread()] = 1; };
  if (fault == "none") run(fill);
  if (fault == "empty grid") run(fill, 0);
  if (fault == "tall grid") run(fill, dim3(1, 65536));
  if (fault == "deep grid") run(fill, dim3(1, 1, 65536));
  if (fault == "threads") run(fill, 1, 1056);
  if (fault == "blocks") run(fill, 2);
  if (fault == "overrun") run([](unsigned* out) { out[thread() + 1] = 1; });
  if (fault == "uninitialised") run([](unsigned* out) { out[thread()] = shared<Words>().of[0]; });
  if (fault == "shared") run([](unsigned*) { shared<Huge>().of[thread()] = 1; });
  if (fault == "misaligned") run([](unsigned* out) { *reinterpret_cast<Quad*>(out + 1) = Quad{}; });
  if (fault == "mask") run([](unsigned* out) { out[thread()] = __ballot_sync(1, true); });
  if (fault == "lanes") run([](unsigned* out) { out[thread()] = lane() < 5 ? ballot(true) : 0; });
  if (fault == "barrier") {
    run([](unsigned*) {
      if (thread() < 40) __syncthreads();
    });
  }
  if (fault == "warp race") run(pass_on<1, false>);
  if (fault == "warp barrier") run(pass_on<1, true>);
  if (fault == "two warps") run(pass_on<kWarp, true>);
  if (fault == "host") memory[0] = 1;
}

}  // namespace
}  // namespace boxnms::cuda

// Gives the emulator's complaint, or an empty string.
extern "C" __attribute__((visibility("default"))) void commit_fault(const char* fault,
                                                                    char* message,
                                                                    size_t capacity) {
  try {
    boxnms::cuda::commit(fault);
    emulator::throw_if_failed();
  } catch (const std::runtime_error& error) {
    strncpy(message, error.what(), capacity - 1);
  }
  emulator::release_regions();
}
