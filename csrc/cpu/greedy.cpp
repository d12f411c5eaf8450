// The greedy forms: candidates, caps and results around suppress().
#include "core/detections.h"
#include "cpu/candidates.h"
#include "cpu/entries.h"
#include "cpu/labels.h"
#include "cpu/tiles.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

int64_t suppress_image(const GreedyJob& job, int64_t image, Item* items, int64_t count,
                       int64_t* groups, Threads threads) {
  const uint32_t classes = job.classes;
  const Labels labels{job.labels.at(image), job.label_by_class ? classes : 1};
  const auto run = [&](auto kind) {
    using Kind = decltype(kind);
    const Scene<Kind> scene{
        {job.boxes.at(image), classes}, job.geometry, {job.geometry, job.iou_threshold}, groups};
    return solve_each_label(labels, items, count, kMaxWhole, threads,
                            [&scene](Item* own, int64_t size, Threads pool) {
                              return suppress(scene, own, size, pool);
                            });
  };
  if (!groups && Plain<2>::fits(job.geometry)) return run(Plain<2>{});
  if (!groups && Plain<3>::fits(job.geometry)) return run(Plain<3>{});
  return visit_kind(job.geometry, run);
}

// Calls use(item) for the ranked items that max_per_class lets through, and returns their number.
template <class Use>
int64_t within_class_caps(const GreedyJob& job, const Item* items, int64_t count, Use use) {
  Buffer<uint32_t> seen(job.classes);
  std::fill_n(seen.data(), job.classes, 0);
  int64_t passed = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (seen[index_of(items[i]) % job.classes]++ < job.max_per_class) use(items[i]), ++passed;
  }
  return passed;
}

// Leaves an image's result at the front of `items` and returns its length.
//
// Under a cap, candidates are taken best first in growing windows. Each is solved together with
// what was kept before it, which is all that can affect it.
int64_t select(const GreedyJob& job, int64_t image, Item* items, Threads threads) {
  const int64_t count = find_candidates(job, image, items, threads);
  const int64_t limit = std::min(count, job.max_candidates);
  int64_t kept = 0, taken = 0, output = 0;
  for (int64_t wanted = 4 * job.max_output + 64; taken < limit && output < job.max_output;) {
    const int64_t allowed = limit - taken;
    int64_t window =
        take_best(items + taken, count - taken, std::min(wanted, allowed + allowed / 2));
    if (window > allowed) sort_items(items + taken, window, threads), window = allowed;
    if (kept < taken) std::copy_n(items + taken, window, items + kept);
    taken += window;
    kept = suppress_image(job, image, items, kept + window, nullptr, threads);
    if (!std::is_sorted(items, items + kept)) sort_items(items, kept, threads);
    output = kept <= job.max_per_class ? kept : within_class_caps(job, items, kept, [](Item) {});
    // Twice what the rate so far promises to be enough, and at least a doubling.
    wanted = std::max(taken, 2 * (job.max_output - output) * taken / std::max<int64_t>(output, 1));
  }
  if (output < kept)
    within_class_caps(job, items, kept, [&, to = items](Item item) mutable { *to++ = item; });
  return std::min(output, job.max_output);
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
  const int64_t count = find_candidates(job, 0, items, threads);
  const int64_t kept = suppress_image(job, 0, items, count, groups, threads);
  for (int64_t i = 0; i < kept; ++i) groups[index_of(items[i])] = index_of(items[i]);
}

}  // namespace boxnms::cpu::BOXNMS_ISA
