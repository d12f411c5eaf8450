#include "cpu/buffer.h"

#include <sys/mman.h>

#include <cstdio>
#include <new>

namespace boxnms::cpu {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(size_t bytes) {
    snprintf(message_, sizeof(message_), "out of memory: NMS needs another %zu bytes of scratch",
             bytes);
  }
  const char* what() const noexcept override { return message_; }

 private:
  char message_[80];
};

}  // namespace

void prefer_huge_pages(void* memory, size_t bytes) {
  if (bytes < 2 * kHugePage) return;
  const size_t skip = -reinterpret_cast<uintptr_t>(memory) % kHugePage;
  madvise(static_cast<char*>(memory) + skip, (bytes - skip) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

#ifdef BOXNMS_SANITIZE  // AddressSanitizer sees the ends of heap blocks only.

void* acquire_scratch(size_t bytes) {
  void* memory = operator new(bytes, std::align_val_t{kAlignment}, std::nothrow);
  if (!memory) throw OutOfMemory(bytes);
  return memory;
}

void release_scratch(void* memory, size_t) noexcept {
  operator delete(memory, std::align_val_t{kAlignment});
}

#else

namespace {

constexpr size_t kStackBytes = size_t{16} << 20;

char* map(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw OutOfMemory(bytes);
  return static_cast<char*>(memory);
}

struct Stack {
  char* base = nullptr;
  size_t used = 0;

  ~Stack() {
    if (base) munmap(base, kStackBytes);
  }
};

thread_local Stack thread_stack;

size_t padded(size_t bytes) { return (bytes / kAlignment + 1) * kAlignment; }

}  // namespace

void* acquire_scratch(size_t bytes) {
  Stack& stack = thread_stack;
  bytes = padded(bytes);
  // No one buffer takes over half of what is left, so that the many small ones always find room.
  if (bytes > (kStackBytes - stack.used) / 2) {
    char* memory = map(bytes);
    prefer_huge_pages(memory, bytes);
    return memory;
  }
  if (!stack.base) stack.base = map(kStackBytes);
  stack.used += bytes;
  return stack.base + stack.used - bytes;
}

void release_scratch(void* memory, size_t bytes) noexcept {
  Stack& stack = thread_stack;
  const size_t offset =
      reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(stack.base);
  if (offset < stack.used) {
    stack.used = offset;
  } else {
    munmap(memory, padded(bytes));
  }
}

#endif

}  // namespace boxnms::cpu
