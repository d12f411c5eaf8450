#include "cpu/integer_boxes.h"

#include "cpu/rows.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

// Below this, a corner is exact in float32 even if it is a sum, or lies on a half.
constexpr float kCoordinateLimit = 0x1p22f;
// Below this, the sum of two sizes is exact. Corners on halves give quarters, which take two bits.
constexpr float kSizeLimit = 0x1p23f;
constexpr float kSizeLimitWithHalves = kSizeLimit / 4;
// Checking a box costs about as much as float32 saves on this many pairs.
constexpr int64_t kPairsPerCheck = 8;

bool has_shortcut(const Geometry& geometry, const View& boxes) {
  const Metric metric = geometry.metric;
  const bool is_one_quotient =
      metric == Metric::kIou || metric == Metric::kIos || metric == Metric::kIof;
  return geometry.wide_boxes && !is_floating(boxes.dtype) && is_one_quotient &&
         geometry.format != Format::kCxcywhr;
}

// Whether `count` boxes are within the limits. copy(kind, first, size, rows) reads some of them.
template <class Copy>
bool are_small(const Geometry& geometry, int64_t count, Copy copy) {
  using V = Vector<float>;
  const float size_limit = geometry.format == Format::kCxcywh ? kSizeLimitWithHalves : kSizeLimit;
  const auto check = [&](auto kind) {
    using Kind = decltype(kind);
    for (int64_t first = 0; first < count; first += kBlock) {
      const int64_t size = std::min<int64_t>(count - first, kBlock);
      Row<Kind> rows[kBlock] = {};
      copy(kind, first, size, rows);
      unsigned too_large = 0;
      for (int k = 0; k < kBlock * Kind::kCoordinates; k += kLanes<float>) {
        const V coordinates = load(reinterpret_cast<const float*>(rows) + k);
        too_large |= Lanes<V>::at_least(magnitude(coordinates), splat<V>(kCoordinateLimit));
      }
      BoxBlock<Kind> block;
      Rows<Kind>{rows, geometry}.decode(int64_t{0}, kBlock, block);
      too_large |= block.mask([&](const auto& boxes, int) {
        return Lanes<V>::at_least(boxes.size(), splat<V>(size_limit));
      });
      if (too_large) return false;
    }
    return true;
  };
  return geometry.format == Format::kXyzxyz ? check(Aligned<float, 3>{})
                                            : check(Aligned<float, 2>{});
}

bool are_all_small(const Geometry& geometry, const View& boxes, int64_t count) {
  return are_small(geometry, count, [&](auto kind, int64_t first, int64_t size, auto* rows) {
    const auto offset_at = [&](int64_t k) { return boxes.offset(first + k); };
    copy_rows_at<decltype(kind)>(boxes, size, offset_at, rows);
  });
}

}  // namespace

Geometry narrowest_geometry(Geometry geometry, const View& boxes, uint32_t classes,
                            const Item* items, int64_t count) {
  if (!has_shortcut(geometry, boxes)) return geometry;
  const auto copy = [&](auto kind, int64_t first, int64_t size, auto* rows) {
    copy_rows<decltype(kind)>({boxes, classes}, items + first, size, rows);
  };
  geometry.wide_boxes = !are_small(geometry, count, copy);
  return geometry;
}

Geometry narrowest_geometry(const SoftJob& job) {
  Geometry geometry = job.geometry;
  if (!has_shortcut(geometry, job.boxes)) return geometry;
  geometry.wide_boxes = !are_all_small(geometry, job.boxes, job.count);
  return geometry;
}

Geometry narrowest_geometry(const MatrixJob& job) {
  Geometry geometry = job.geometry;
  if (!has_shortcut(geometry, job.boxes1.first) || !has_shortcut(geometry, job.boxes2.first) ||
      job.aligned || job.rows * job.columns < kPairsPerCheck * (job.rows + job.columns)) {
    return geometry;
  }
  for (int64_t image = 0; image < job.images; ++image) {
    if (!are_all_small(geometry, job.boxes1.at(image), job.rows)) return geometry;
    if (!are_all_small(geometry, job.boxes2.at(image), job.columns)) return geometry;
  }
  geometry.wide_boxes = false;
  return geometry;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
