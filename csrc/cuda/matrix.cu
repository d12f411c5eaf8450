// Overlap matrices: one launch, bound by its stores.
#include "cuda/engine.h"
#include "cuda/inputs.cuh"

namespace boxnms::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTileRows = 128;
// A tile decodes over a hundred boxes, and gives a row to a whole warp. Up to these sizes, that is
// more work than decoding both boxes for every pair.
constexpr int kMaxLonePairs = 128;
constexpr int kMaxLoneColumns = 4;

// A thread's columns fill one 16-byte store, unless its boxes would not fit in registers.
template <class Kind, class Output>
constexpr int kColumnsPerThread = sizeof(BoxOf<Kind>) > 64 ? 1 : 16 / sizeof(Output);

template <class Output, int kCount>
struct alignas(sizeof(Output) * kCount) Packed {
  Output of[kCount];
};

// A block decodes a tile's boxes once. Each warp then holds all its columns in registers and takes
// every eighth row. Blocks stride over column tiles (x), row tiles (y) and images (z).
template <class Kind, Metric kMetric, class Output>
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    fill_matrix(const __grid_constant__ MatrixJob job, const int tile_rows) {
  constexpr int kEach = kColumnsPerThread<Kind, Output>, kTileColumns = kEach * kWarp;
  static_assert(kTileRows + kTileColumns <= kThreads);
  struct Tile {
    BoxOf<Kind> boxes[kTileColumns + kTileRows];
  };
  BoxOf<Kind>* boxes = shared<Tile>().boxes;
  const typename Kind::Real offset = job.geometry.offset;
  // Where rows do not start on 16 bytes, lanes interleave so that single stores still coalesce.
  const bool packed = job.columns % kEach == 0;
  const int own = packed ? lane() * kEach : lane(), step = packed ? 1 : kWarp;
  for (int64_t image = blockIdx.z; image < job.images; image += gridDim.z) {
    for (int64_t top = int64_t{blockIdx.y} * tile_rows; top < job.rows;
         top += int64_t{gridDim.y} * tile_rows) {
      for (int64_t left = int64_t{blockIdx.x} * kTileColumns; left < job.columns;
           left += int64_t{gridDim.x} * kTileColumns) {
        const int rows = lesser<int64_t>(job.rows - top, tile_rows);
        const int columns = lesser<int64_t>(job.columns - left, kTileColumns);
        if (const int place = thread(); place < kTileColumns + rows) {
          const bool is_column = place < kTileColumns;
          const View source = is_column ? job.boxes2.at(image) : job.boxes1.at(image);
          const int64_t i =
              is_column ? left + lesser(place, columns - 1) : top + place - kTileColumns;
          boxes[place] = read_box<Kind>(source, source.offset(i), job.geometry);
        }
        __syncthreads();
        BoxOf<Kind> seconds[kEach];
        BOXNMS_UNROLL
        for (int k = 0; k < kEach; ++k) seconds[k] = boxes[own + k * step];
        for (int row = warp(); row < rows && own < columns; row += kThreads / kWarp) {
          const BoxOf<Kind> first = boxes[kTileColumns + row];
          Packed<Output, kEach> values;
          BOXNMS_UNROLL
          for (int k = 0; k < kEach; ++k) {
            values.of[k] = overlap<Kind, kMetric>(first, seconds[k], offset);
          }
          Output* to = static_cast<Output*>(job.output) +
                       (image * job.rows + top + row) * job.columns + left + own;
          if constexpr (kEach > 1) {
            if (packed) {
              store_16_bytes(reinterpret_cast<Packed<Output, kEach>*>(to), values);
              continue;
            }
          }
          BOXNMS_UNROLL
          for (int k = 0; k < kEach; ++k) {
            if (own + k * kWarp < columns) to[k * kWarp] = values.of[k];
          }
        }
        __syncthreads();  // Before shared memory is reused.
      }
    }
  }
}

// A thread a pair, for aligned boxes and for matrices that would leave most of a tile empty.
template <class Kind, Metric kMetric, class Output>
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    fill_lone_pairs(const __grid_constant__ MatrixJob job) {
  const int64_t width = job.aligned ? 1 : job.columns;
  const int64_t pairs = job.images * job.rows * width;
  for (int64_t at = grid_thread(); at < pairs; at += int64_t{gridDim.x} * kThreads) {
    const int64_t line = at / width;
    const int64_t image = line / job.rows;
    const int64_t row = line - image * job.rows;
    const int64_t column = job.aligned ? row : at - line * width;
    const View first = job.boxes1.at(image), second = job.boxes2.at(image);
    static_cast<Output*>(job.output)[at] =
        overlap<Kind, kMetric>(read_box<Kind>(first, first.offset(row), job.geometry),
                               read_box<Kind>(second, second.offset(column), job.geometry),
                               static_cast<typename Kind::Real>(job.geometry.offset));
  }
}

template <class Kind, Metric kMetric, class Output>
void fill(const MatrixJob& job, Stream stream) {
  const auto blocks = [](int64_t work, int64_t each, int64_t most) {
    return static_cast<unsigned>(lesser(ceil_div(work, each), most));
  };
  const int64_t width = job.aligned ? 1 : job.columns;
  if (width <= kMaxLoneColumns || job.rows * width <= kMaxLonePairs) {
    return launch(fill_lone_pairs<Kind, kMetric, Output>,
                  blocks(job.images * job.rows * width, kThreads, 1 << 24), kThreads, stream, job);
  }
  // Short tiles spread a small matrix over more multiprocessors.
  const int tile_rows = job.images * job.rows * job.columns < (1 << 24) ? kTileRows / 4 : kTileRows;
  const dim3 grid(blocks(job.columns, kColumnsPerThread<Kind, Output> * kWarp, 1 << 24),
                  blocks(job.rows, tile_rows, kMaxGridYZ), blocks(job.images, 1, kMaxGridYZ));
  launch(fill_matrix<Kind, kMetric, Output>, grid, kThreads, stream, job, tile_rows);
}

}  // namespace

void matrix(const MatrixJob& job, Context& context) {
  visit_matrix(job.geometry, [&](auto kind, auto metric, auto output) {
    fill<decltype(kind), decltype(metric)::value, decltype(output)>(job, context.stream());
  });
}

}  // namespace boxnms::cuda
