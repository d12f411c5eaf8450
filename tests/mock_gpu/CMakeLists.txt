# A mock of the CUDA runtime, and the CUDA library with its real glue and probe but no kernels.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
project(torchnms_mock_gpu LANGUAGES CXX CUDA)
include(../../cmake/common.cmake)

# Under this name it also answers when torch opens the driver.
add_library(runtime SHARED runtime.cpp)
set_target_properties(runtime PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

# A process that has loaded a library of this name looks like one with a torch for ROCm.
add_library(torch_hip SHARED "${CMAKE_BINARY_DIR}/empty.cpp")

# Unlike the shipped library it links the runtime dynamically, which lets the mock take its place.
find_package(CUDAToolkit REQUIRED)
add_library(boxnms_cuda MODULE
  engine.cpp "${BOXNMS_CSRC}/ops/cuda.cpp" "${BOXNMS_CSRC}/ops/probe.cu")
set_target_properties(boxnms_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
target_compile_definitions(boxnms_cuda PRIVATE USE_CUDA BOXNMS_CUDA_ARCHITECTURES="mock")
target_link_options(boxnms_cuda PRIVATE "LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR}")
target_link_libraries(boxnms_cuda PRIVATE
  CUDA::toolkit "${BOXNMS_CPU_LIBRARY}" boxnms_ops boxnms_torch_cpu boxnms_torch_cuda)
