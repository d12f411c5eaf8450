# The shipped CUDA sources, compiled for the host: once with the shipped limits, once with tiny ones.
# The CPU engine is built here with tiny limits too.
cmake_minimum_required(VERSION 3.24)
project(torchnms_emulator LANGUAGES CXX)
include(../../cmake/common.cmake)
include(../../cmake/cpu_engine.cmake)

file(GLOB kernels CONFIGURE_DEPENDS "${BOXNMS_CSRC}/cuda/*.cu")
list(FILTER kernels EXCLUDE REGEX "platform\\.cu$")
list(APPEND kernels faults.cpp)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
if(NOT TORCHNMS_SANITIZE)
  # The compiler then reports each load and store to hooks.cpp. No sanitizer runtime is linked.
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "-fsanitize=thread,alignment;-Wno-tsan;--param=tsan-instrument-func-entry-exit=0")
  set(hooks hooks.cpp)
endif()
set_source_files_properties(scheduler.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)  # It swaps stacks.
add_compile_options(-O1 -fno-strict-aliasing)

add_library(machine OBJECT memory.cpp scheduler.cpp platform.cpp ${hooks})
target_compile_options(machine PRIVATE -O2)
set_target_properties(machine PROPERTIES UNITY_BUILD ON)  # So that the hooks inline their checks.
target_include_directories(machine BEFORE PUBLIC include)

foreach(limits shipped small)
  add_library(emulator_${limits} MODULE ${kernels} backend.cpp)
  target_include_directories(emulator_${limits} BEFORE PRIVATE ${limits} include)
  target_compile_definitions(emulator_${limits} PRIVATE NAMESPACE=boxnms_${limits})
  target_link_libraries(emulator_${limits} PRIVATE machine boxnms_ops boxnms_torch_cpu)
endforeach()

# The CPU engine with tiny limits.
add_library(small_cpu MODULE small_cpu.cpp)
add_instruction_set(small_cpu portable)
foreach(target small_cpu small_cpu_portable)
  target_include_directories(${target} BEFORE PRIVATE small)
endforeach()
target_link_libraries(small_cpu PRIVATE boxnms_ops boxnms_torch_cpu)
