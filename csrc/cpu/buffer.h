// Scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace boxnms::cpu {

// Small requests come from a 16 MB stack that each thread keeps, so that a repeated call takes no
// page faults. The others are mapped, and unmapped on release. Throws std::bad_alloc.
void* acquire_scratch(size_t bytes);
void release_scratch(void* memory, size_t bytes) noexcept;

// Asks for huge pages behind a large, untouched range. Its page faults would otherwise cost more
// than filling it.
void prefer_huge_pages(void* memory, size_t bytes);

// An uninitialised array, aligned for any vector. A thread must release its buffers in reverse
// order. Local variables and their members do so by themselves, and a Buffer cannot be moved or
// made by `new`. Any other order that would damage the stack ends the process, in every build.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : bytes_(count * sizeof(T)), data_(static_cast<T*>(acquire_scratch(bytes_))) {}
  ~Buffer() { release_scratch(data_, bytes_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  static void* operator new(size_t) = delete;

  operator T*() const { return data_; }
  T* data() const { return data_; }

 private:
  size_t bytes_;
  T* data_;
};

}  // namespace boxnms::cpu
