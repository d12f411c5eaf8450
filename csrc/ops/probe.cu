#include "cuda/platform.h"
#include "ops/probe.h"

namespace boxnms::ops {
namespace {

// This is compiled for the same architectures as every other kernel, so it loads where they do.
__global__ void do_nothing() {}

// What the user can do about an error that will never pass, or null for any other.
const char* remedy(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
      return "Update the driver, or put the nvcc of torch's CUDA version on PATH";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorInvalidKernelImage:
    case cudaErrorInvalidPtx:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return "Set TORCH_CUDA_ARCH_LIST to this GPU's compute capability";
    default:
      return nullptr;
  }
}

}  // namespace

std::string probe_current_device() {
  // To answer this, the runtime must load the kernel. Nothing is launched, and nothing waits.
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, do_nothing);
  const char* advice = remedy(status);
  if (!advice) {
    cuda::check(status);
    return "";
  }
  cudaGetLastError();  // Otherwise the next launch, on another GPU, would report this error.
  const std::string major = std::to_string(CUDART_VERSION / 1000);
  const std::string minor = std::to_string(CUDART_VERSION % 1000 / 10);
  return "Its kernels were built with CUDA " + major + "." + minor +
         " and do not load: " + cudaGetErrorString(status) + ". " + advice;
}

}  // namespace boxnms::ops
