# The CUDA library. It needs no GPU to build, and links the runtime statically.
if(NOT "$ENV{TORCH_CUDA_ARCH_LIST}" STREQUAL "")  # "8.6 9.0+PTX", as for torch's extensions.
  string(REGEX REPLACE "[ ,;]+" ";" architectures "$ENV{TORCH_CUDA_ARCH_LIST}")
  list(FILTER architectures EXCLUDE REGEX "^$")
  list(TRANSFORM architectures REPLACE "^([0-9]+)\\.([0-9][af]?)$" "\\1\\2-real")
  list(TRANSFORM architectures REPLACE "^([0-9]+)\\.([0-9][af]?)\\+PTX$" "\\1\\2")
else()
  # Machine code and PTX for the cards that are present, or else only PTX.
  execute_process(
    COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE cards ERROR_QUIET)
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
  list(REMOVE_DUPLICATES cards)
  set(architectures)
  foreach(card IN LISTS cards)
    string(REPLACE "." "" card "${card}")
    if(card GREATER_EQUAL 75 AND known MATCHES "sm_${card}\n")
      list(APPEND architectures ${card})
    endif()
  endforeach()
  list(LENGTH architectures built_for)
  list(LENGTH cards present)
  if(present EQUAL 0 OR built_for LESS present)
    # The driver compiles PTX for any card that is at least as new as its target.
    list(APPEND architectures 75-virtual)
  endif()
endif()
set(CMAKE_CUDA_ARCHITECTURES ${architectures})
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

file(GLOB kernels CONFIGURE_DEPENDS "${BOXNMS_CSRC}/cuda/*.cu")
add_library(boxnms_cuda SHARED
  ${kernels} "${BOXNMS_CSRC}/ops/cuda.cpp" "${BOXNMS_CSRC}/ops/probe.cu")
set(cuda_flags --fmad=false --expt-relaxed-constexpr -Xfatbin=-compress-all)
option(TORCHNMS_STRICT "Fail on nvcc's warnings, and on a kernel that spills registers" OFF)
if(TORCHNMS_STRICT)
  set_source_files_properties(${kernels} PROPERTIES
    COMPILE_OPTIONS "-Werror=all-warnings;-Xptxas=--warn-on-spills,--warning-as-error")
endif()
target_compile_options(boxnms_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
list(JOIN architectures " " built)
target_compile_definitions(boxnms_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:USE_CUDA;BOXNMS_CUDA_ARCHITECTURES=\"${built}\">")
target_link_libraries(boxnms_cuda PRIVATE boxnms boxnms_ops boxnms_torch_cpu boxnms_torch_cuda)
target_link_options(boxnms_cuda PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(boxnms_cuda PROPERTIES
  CUDA_RUNTIME_LIBRARY Static INSTALL_RPATH "$ORIGIN;$ORIGIN/../../torch/lib")
install(TARGETS boxnms_cuda LIBRARY DESTINATION torchnms/lib)
