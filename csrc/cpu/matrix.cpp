// Overlap matrices.
#include "cpu/entries.h"
#include "cpu/integer_boxes.h"
#include "cpu/pair_walk.h"
#include "cpu/rows.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

// A task is a panel of the result. Its columns, decoded, stay in cache while its rows pass by.
constexpr int64_t kPanelRows = 256;
constexpr int64_t kPanelColumns = 4096;
constexpr int64_t kPairGrain = 1 << 16;

// A panel costs about as much to start as this many lone pairs. Each of its rows costs over one.
constexpr int64_t kLonePairsPerPanel = 48;
// Lone pairs' boxes are copied this many at a time.
constexpr int64_t kLonePairsAtOnce = 256;

template <class Kind, Metric kMetric, class Output>
class Matrix {
 public:
  static void fill(const MatrixJob& job, Threads threads) {
    const int64_t width = job.aligned ? 1 : job.columns;
    const int64_t pairs = job.images * job.rows * width;
    prefer_huge_pages(job.output, pairs * sizeof(Output));
    if (width > 1 && job.rows * width > kLonePairsPerPanel) {
      return fill_panels(job, threads.worth(pairs, kPairGrain));
    }
    threads.worth(pairs, kPassGrain / 4).for_parts(pairs, [&](int64_t, int64_t first, int64_t end) {
      fill_lone_pairs(job, first, end);
    });
  }

 private:
  using Real = typename Kind::Real;
  using V = Vector<Real>;
  static constexpr int kWidth = kLanes<Real>;

  static void fill_panels(const MatrixJob& job, Threads threads) {
    const int64_t width = job.columns;
    const int64_t down = ceil_div(job.rows, kPanelRows), across = ceil_div(width, kPanelColumns);
    // Tasks take runs of panels, so that threads seldom fault on the same page.
    const int64_t panels = job.images * down * across;
    const int64_t run = ceil_div(panels, 8 * threads.count);
    threads.for_each(ceil_div(panels, run), [&](int64_t task) {
      for (int64_t panel = task * run; panel < std::min((task + 1) * run, panels); ++panel) {
        const int64_t image = panel / across / down, row = panel / across % down * kPanelRows;
        const int64_t column = panel % across * kPanelColumns;
        const Range rows{job.boxes1.at(image), job.geometry, row,
                         std::min(kPanelRows, job.rows - row)};
        const View second = job.boxes2.at(image);
        Output* to = static_cast<Output*>(job.output) + (image * job.rows + row) * width + column;
        fill_panel(rows, {second, job.geometry, column, std::min(kPanelColumns, width - column)},
                   to, width);
      }
    });
  }

  struct Range {
    View boxes;
    Geometry geometry;
    int64_t first;
    int64_t count;

    void read(int64_t at, BoxBlock<Kind>& block) const {
      Row<Kind> rows[kBlock];
      const int64_t size = std::min<int64_t>(count - at, kBlock);
      copy_rows_at<Kind>(
          boxes, size, [&](int64_t k) { return boxes.offset(first + at + k); }, rows);
      Rows<Kind>{rows, geometry}.decode(int64_t{0}, size, block);
    }
  };

  // Writes the overlaps of boxes_at(lane) with the first `count` lanes of `block`.
  template <class BoxesAt>
  static BOXNMS_INLINE void write(BoxesAt boxes_at, const BoxBlock<Kind>& block, V offset,
                                  int64_t count, Output* to) {
    const bool apart = kIsCostly<Kind> && !block.mask([&](const auto& others, int lane) {
      return Lanes<V>::greater(common_size(boxes_at(lane), others, offset), V{});
    });
    if (apart && count >= kBlock) {
      for (int lane = 0; lane < kBlock; lane += kWidth) {
        const V zero_or_nan = boxes_at(lane).size() * 0 + block.from(lane).size() * 0;
        store(to + lane, __builtin_convertvector(zero_or_nan, Vector<Output, kWidth>));
      }
      return;
    }
    for (int lane = 0; lane < std::min<int64_t>(count, kBlock); lane += kWidth) {
      const auto values = __builtin_convertvector(
          overlap<Kind, kMetric>(boxes_at(lane), block.from(lane), offset), Vector<Output, kWidth>);
      if (count - lane >= kWidth) {
        store(to + lane, values);
      } else {
        for (int k = 0; k < kWidth; ++k) {
          if (k < count - lane) to[lane + k] = values[k];
        }
      }
    }
  }

  // Gives each lane a pair of its own, whatever its row and image. That fills the vectors where
  // boxes are aligned, or the matrices tiny or thin.
  static void fill_lone_pairs(const MatrixJob& job, int64_t first, int64_t end) {
    const int64_t width = job.aligned ? 1 : job.columns;
    const int64_t stride1 = job.boxes1.first.strides[0];
    const int64_t stride2 = job.boxes2.first.strides[0];
    PairWalk walk1(job.boxes1, {job.rows, stride1}, {width, 0}, first);
    PairWalk walk2(job.boxes2, {job.rows, job.aligned ? stride2 : 0}, {width, stride2}, first);
    Buffer<int64_t> offsets(kLonePairsAtOnce);
    Buffer<Row<Kind>> rows1(kLonePairsAtOnce);
    Buffer<Row<Kind>> rows2(kLonePairsAtOnce);
    const V offset = splat<V>(job.geometry.offset);
    for (; first < end; first += kLonePairsAtOnce) {
      const int64_t count = std::min(end - first, kLonePairsAtOnce);
      walk1.next(count, offsets);
      copy_rows_from<Kind>(job.boxes1.first, offsets, count, rows1);
      walk2.next(count, offsets);
      copy_rows_from<Kind>(job.boxes2.first, offsets, count, rows2);
      for (int64_t i = 0; i < count; i += kBlock) {
        BoxBlock<Kind> block1, block2;
        Rows<Kind>{rows1, job.geometry}.decode(i, count - i, block1);
        Rows<Kind>{rows2, job.geometry}.decode(i, count - i, block2);
        write([&](int lane) { return block1.from(lane); }, block2, offset, count - i,
              static_cast<Output*>(job.output) + first + i);
      }
    }
  }

  static void fill_panel(const Range& rows, const Range& columns, Output* to, int64_t width) {
    const V offset = splat<V>(rows.geometry.offset);
    const int64_t whole = columns.count / kBlock, rest = columns.count % kBlock;
    Buffer<BoxBlock<Kind>> buffer(block_count(columns.count));
    BoxBlock<Kind>* const blocks = buffer;
    for (int64_t j = 0; j < columns.count; j += kBlock) columns.read(j, blocks[j / kBlock]);
    BoxBlock<Kind> row_block;
    for (int64_t i = 0; i < rows.count; ++i, to += width) {
      if (i % kBlock == 0) rows.read(i, row_block);
      const auto box = [wide = broadcast(row_block.get(i % kBlock))](int) { return wide; };
      for (int64_t b = 0; b < whole; ++b) write(box, blocks[b], offset, kBlock, to + b * kBlock);
      if (rest) write(box, blocks[whole], offset, rest, to + whole * kBlock);
    }
  }
};

}  // namespace

void matrix(const MatrixJob& given_job, Threads threads) {
  MatrixJob job = given_job;
  job.geometry = narrowest_geometry(job);
  visit_matrix(job.geometry, [&](auto kind, auto metric, auto output) {
    Matrix<decltype(kind), decltype(metric)::value, decltype(output)>::fill(job, threads);
  });
}

}  // namespace boxnms::cpu::BOXNMS_ISA
