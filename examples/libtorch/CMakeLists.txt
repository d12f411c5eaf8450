# Put torchnms.cmake_prefix_path() and torch's (or libtorch's) folder on CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.24)
project(run_model LANGUAGES CXX)

find_package(torchnms REQUIRED)

# find_package(Torch) works too, but beside a CUDA build of torch it demands the whole toolkit.
find_path(TORCH_INCLUDE torch/script.h REQUIRED)
find_library(TORCH_CPU torch_cpu REQUIRED)
find_library(C10 c10 REQUIRED)

add_executable(run_model run_model.cpp)
target_compile_features(run_model PRIVATE cxx_std_20)
target_include_directories(run_model SYSTEM PRIVATE ${TORCH_INCLUDE} ${TORCH_INCLUDE}/torch/csrc/api/include)
target_link_libraries(run_model PRIVATE torchnms::torchnms ${TORCH_CPU} ${C10})
