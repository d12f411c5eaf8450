// The greedy forms: candidates, caps and results around suppress().
#include "core/detections.h"
#include "cpu/candidates.h"
#include "cpu/class_rules.h"
#include "cpu/entries.h"
#include "cpu/integer_boxes.h"
#include "cpu/labels.h"
#include "cpu/tiles.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

// A detector keeps about a third of its candidates, so a first window of this size often suffices.
int64_t first_window(int64_t most_output) { return 4 * most_output + 64; }

// The first search of the scores looks for this many first windows.
constexpr int64_t kWindowsPerSearch = 4;
// A search that gave too few is repeated for this many times more. The growth is steep, so that the
// wasted searches are a small part of the last. After classes were closed, a little more will do.
constexpr int64_t kSearchGrowth = 16;
constexpr int64_t kSearchGrowthAfterClosing = 2;

int64_t suppress_image(const GreedyJob& job, int64_t image, Item* items, int64_t count,
                       int64_t* groups, Threads threads) {
  const uint32_t classes = job.classes;
  const Labels labels{job.labels.at(image), job.label_by_class ? classes : 1};
  const View boxes = job.boxes.at(image);
  const Geometry geometry = narrowest_geometry(job.geometry, boxes, classes, items, count);
  const auto run = [&](auto kind) {
    using Kind = decltype(kind);
    const Scene<Kind> scene{{boxes, classes}, geometry, {geometry, job.iou_threshold}, groups};
    return solve_each_label(labels, items, count, kMaxWhole, threads,
                            [&scene](Item* own, int64_t size, Threads pool) {
                              return suppress(scene, own, size, pool);
                            });
  };
  if (!groups && Plain<2>::fits(geometry)) return run(Plain<2>{});
  if (!groups && Plain<3>::fits(geometry)) return run(Plain<3>{});
  return visit_kind(geometry, run);
}

// Moves the kept items to the front, in rank order, and returns their number. It stops once the
// result is full.
//
// Candidates are taken best first in growing windows. Each is solved together with what was kept
// before it, which is all that can affect it.
int64_t suppress_in_windows(const GreedyJob& job, int64_t image, ClassRules& rules, Item* items,
                            int64_t count, Threads threads) {
  const int64_t most_output = rules.most_output();
  int64_t kept = 0;
  int64_t taken = 0;
  int64_t wanted = first_window(most_output);
  while (true) {
    const int64_t allowed = std::min(count, job.max_candidates) - taken;
    if (allowed == 0) return kept;
    int64_t window =
        take_best(items + taken, count - taken, std::min(wanted, allowed + allowed / 2));
    if (window > allowed) {
      sort_items(items + taken, window, threads);
      window = allowed;
    }
    if (kept < taken) std::copy_n(items + taken, window, items + kept);
    taken += window;
    kept = suppress_image(job, image, items, kept + window, nullptr, threads);
    if (!std::is_sorted(items, items + kept)) sort_items(items, kept, threads);

    const int64_t shown = rules.count_shown(items, kept);
    if (shown >= most_output) return kept;
    if (rules.may_skip_full_classes()) {
      count = taken + rules.drop_full_classes(items + taken, count - taken);
    }
    // The next window is twice what the rate so far promises to be enough, and at least a doubling.
    wanted = std::max(taken, 2 * (most_output - shown) * taken / std::max<int64_t>(shown, 1));
  }
}

// Whether each anchor's best class is sure to rule out its others. That is so if classes suppress
// each other and share the anchor's box, and that box suppresses itself: the best class is then
// either kept, or suppressed by a box that suppresses the others too.
bool only_best_classes_can_stay(const GreedyJob& job, int64_t image, Threads threads) {
  const View boxes = job.boxes.at(image);
  const bool shares_boxes = job.classes > 1 && !job.label_by_class && boxes.strides[1] == 0;
  const bool counts_candidates = job.max_candidates < job.anchors * job.classes;
  if (!shares_boxes || counts_candidates || job.class_mask || job.class_thresholds) return false;
  Buffer<double> overlaps(job.anchors);
  matrix({1, job.anchors, job.anchors, {boxes}, {boxes}, job.geometry, /*aligned=*/true, overlaps},
         threads);
  const auto are_all_above = [&](const auto* values, auto threshold) {
    return std::all_of(values, values + job.anchors, [&](auto own) { return own > threshold; });
  };
  if (job.geometry.wide_overlaps) return are_all_above(overlaps.data(), job.iou_threshold);
  return are_all_above(reinterpret_cast<float*>(overlaps.data()), float(job.iou_threshold));
}

// Leaves an image's result at the front of `items` and returns its length.
int64_t select(const GreedyJob& job, int64_t image, Item* items, Threads threads) {
  ClassRules rules(job);
  const View view = job.scores.at(image);
  int64_t wanted =
      std::min(kWindowsPerSearch * first_window(rules.most_output()), 2 * job.max_candidates);
  Scores scores{view, job.anchors, job.classes, job.candidates, nullptr, job.best_class_only};
  while (true) {
    scores.class_ranges = rules.ranges();
    const Found found = find_candidates(scores, wanted, items, threads);
    const int64_t kept = suppress_in_windows(job, image, rules, items, found.count, threads);
    const int64_t shown = rules.keep_shown(items, kept);
    const bool saw_all = found.is_complete || found.count >= job.max_candidates;
    if (saw_all || shown >= rules.most_output()) return std::min(shown, job.max_output);
    const bool has_closed =
        rules.may_skip_full_classes() && rules.close_full_classes(view, items, shown);
    if (!scores.best_class_only) {
      scores.best_class_only = only_best_classes_can_stay(job, image, threads);
    }
    wanted *= has_closed ? kSearchGrowthAfterClosing : kSearchGrowth;
  }
}

// What write_slot does for padding, a run at a time. Most of a detector's slots are padding.
void pad(const GreedyJob& job, const PaddedOutput& output, int64_t image, int64_t filled) {
  const auto fill = [&](void* array, int64_t slot_bytes, int byte) {
    if (!array) return;
    memset(static_cast<char*>(array) + (image * output.slots + filled) * slot_bytes, byte,
           (output.slots - filled) * slot_bytes);
  };
  fill(output.indices, sizeof(int64_t), 0xff);
  fill(output.labels, sizeof(int64_t), 0xff);
  fill(output.scores, job.scores.first.element_size(), 0);
  fill(output.boxes, job.boxes.first.element_size() * coordinate_count(job.geometry.format), 0);
}

}  // namespace

int64_t nms(const GreedyJob& job, const AllocateKept& allocate, Threads threads) {
  Buffer<Item> items(job.anchors);
  const int64_t count = select(job, 0, items, threads);
  int64_t* indices = allocate(count).indices;
  prefer_huge_pages(indices, count * sizeof(int64_t));
  std::transform(items.data(), items + count, indices, [](Item item) { return index_of(item); });
  return count;
}

void padded(const GreedyJob& job, const PaddedOutput& output, Threads threads) {
  const int64_t candidates = job.anchors * job.classes;
  // Reading a score takes far less than suppressing a box, and most of a dense head is only read.
  const int64_t work = job.images * (job.classes == 1 ? candidates : candidates / 64);
  const Threads across = threads.worth(work, 1024);
  const bool by_image = job.images >= across.count || job.anchors <= kMaxWhole;
  (by_image ? across : Threads{}).for_each(job.images, [&](int64_t image) {
    Buffer<Item> items(candidates);
    const int64_t count =
        select(job, image, items, by_image && job.images > 1 ? Threads{} : threads);
    output.counts[image] = count;
    for (int64_t slot = 0; slot < count; ++slot) {
      write_slot(job, output, image, slot, index_of(items[slot]));
    }
    pad(job, output, image, count);
  });
}

void groups(const GreedyJob& job, int64_t* groups, Threads threads) {
  prefer_huge_pages(groups, job.anchors * sizeof(int64_t));
  std::fill_n(groups, job.anchors, -1);
  Buffer<Item> items(job.anchors);
  const Scores scores{job.scores.first, job.anchors, 1, job.candidates};
  const int64_t count = find_candidates(scores, job.anchors, items, threads).count;
  const int64_t kept = suppress_image(job, 0, items, count, groups, threads);
  for (int64_t i = 0; i < kept; ++i) groups[index_of(items[i])] = index_of(items[i]);
}

}  // namespace boxnms::cpu::BOXNMS_ISA
