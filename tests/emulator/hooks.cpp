// What code compiled with -fsanitize=thread,alignment calls.
#include "machine.h"

using emulator::check_access;
using emulator::Use;

#define HOOKS(bytes)                                                                   \
  void __tsan_read##bytes(void* at) { check_access(at, bytes, Use::kRead); }           \
  void __tsan_write##bytes(void* at) { check_access(at, bytes, Use::kWrite); }         \
  void __tsan_unaligned_read##bytes(void* at) { check_access(at, bytes, Use::kRead); } \
  void __tsan_unaligned_write##bytes(void* at) { check_access(at, bytes, Use::kWrite); }

extern "C" {
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
void __tsan_read_range(void* at, size_t bytes) { check_access(at, bytes, Use::kRead); }
void __tsan_write_range(void* at, size_t bytes) { check_access(at, bytes, Use::kWrite); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void*) {}
void __tsan_vptr_update(void*, void*) {}
void __ubsan_handle_type_mismatch_v1(void*, void*) { emulator::fail("misaligned access"); }
}
