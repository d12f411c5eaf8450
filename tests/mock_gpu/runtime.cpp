// A stand-in for the CUDA runtime, preloaded under a real torch. It shows two GPUs whose memory is
// the host's. Torch can allocate on them and make plain copies, but cannot launch a kernel.
//
// The types are spelled as int and void*, so that this suits the runtime of any torch.
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kSuccess = 0;
constexpr int kErrorMemoryAllocation = 2;
constexpr size_t kCapacity = size_t{1} << 30;

thread_local int current_device = 0;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// The tests set and read these through ctypes.
int mock_sticky_error =
    kSuccess;                  // Allocations and copies fail with it, as after a kernel's fault.
int mock_load_errors[2] = {};  // What loading a kernel gives on each GPU.
int mock_loads = 0;
int mock_device_calls = 0;  // Calls that would start CUDA.
size_t mock_allocation_sizes[64] = {};
int mock_allocations = 0;

int cudaGetDeviceCount(int* count) {
  ++mock_device_calls;
  *count = 2;
  return kSuccess;
}

int cudaGetDevice(int* device) {
  ++mock_device_calls;
  *device = current_device;
  return kSuccess;
}

int cudaSetDevice(int device) {
  ++mock_device_calls;
  current_device = device;
  return kSuccess;
}

int cudaFuncGetAttributes(void*, const void*) {
  ++mock_device_calls;
  ++mock_loads;
  return mock_load_errors[current_device];
}

int cudaMalloc(void** memory, size_t bytes) {
  if (mock_sticky_error) return mock_sticky_error;
  if (bytes > kCapacity) return kErrorMemoryAllocation;
  mock_allocation_sizes[mock_allocations++ % 64] = bytes;
  return posix_memalign(memory, 512, bytes);
}

int cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  if (mock_sticky_error) return mock_sticky_error;
  return posix_memalign(memory, 512, bytes);
}

int cudaFree(void* memory) {
  free(memory);
  return kSuccess;
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int, void*) {
  if (mock_sticky_error) return mock_sticky_error;
  memcpy(to, from, bytes);
  return kSuccess;
}

int cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = kCapacity;
  *total_bytes = kCapacity;
  return kSuccess;
}

int cudaStreamIsCapturing(void*, int* status) {
  *status = 0;
  return kSuccess;
}

int cudaStreamGetCaptureInfo(void* stream, int* status) {
  return cudaStreamIsCapturing(stream, status);
}

int cudaStreamGetCaptureInfo_v2(void* stream, int* status) {
  return cudaStreamIsCapturing(stream, status);
}

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return kSuccess;
}

// The driver's function, which torch calls to ask whether a GPU is in use.
int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return kSuccess;
}

// Torch's own record of the properties stays as it began: all zeros.
int cudaGetDeviceProperties(void*, int) { return kSuccess; }
int cudaGetDeviceProperties_v2(void*, int) { return kSuccess; }

int cudaGetLastError() { return kSuccess; }
int cudaStreamSynchronize(void*) { return kSuccess; }

}  // extern "C"
#pragma GCC visibility pop
