#include "cuda/sort.cuh"

namespace boxnms::cuda {
namespace {

constexpr int kMergeWarps = 8;

// An element's place is the sum of its places in all chunks. A block takes 32 neighbours of one
// chunk, whose searches touch the same lines, and its warps share out the chunks.
__global__ void __launch_bounds__(kMergeWarps* kWarp)
    merge_chunks(const uint64_t* keys, const uint32_t* values, const int count, uint32_t* order) {
  struct Places {
    int of[kMergeWarps][kWarp];
  };
  Places& places = shared<Places>();
  const int i = blockIdx.x * kWarp + lane(), own = i - i % kSortChunk;
  const uint64_t key = keys[lesser(i, count - 1)];
  int place = 0;
  for (int first = warp() * kSortChunk; first < count; first += kMergeWarps * kSortChunk) {
    int low = first, high = lesser(first + kSortChunk, count);
    if (first == own) low = high = i;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (first < own ? keys[middle] <= key : keys[middle] < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place += low - first;
  }
  places.of[warp()][lane()] = place;
  __syncthreads();
  if (warp() > 0 || i >= count) return;
  for (int w = 1; w < kMergeWarps; ++w) place += places.of[w][lane()];
  order[place] = values[i];
}

}  // namespace

Sorter::Sorter(int count, Context& context) : context_(context), count_(count) {
  if (count <= kSortChunk) return;
  keys_ = context.allocate<uint64_t>(count);
  values_ = context.allocate<uint32_t>(count);
}

void Sorter::merge(uint32_t* order) {
  launch(merge_chunks, ceil_div(count_, kWarp), kMergeWarps * kWarp, context_.stream(), keys_,
         values_, count_, order);
}

void Sorter::radix(uint32_t* order, int bits) {
  if (!scratch_) {  // Sized for 64 bits, which need the most.
    sorted_keys_ = context_.allocate<uint64_t>(count_);
    radix_sort(nullptr, scratch_bytes_, keys_, sorted_keys_, values_, order, count_, 64,
               context_.stream());
    scratch_ = context_.allocate_bytes(scratch_bytes_);
  }
  size_t bytes = scratch_bytes_;
  radix_sort(scratch_, bytes, keys_, sorted_keys_, values_, order, count_, bits, context_.stream());
}

}  // namespace boxnms::cuda
