# The CUDA library. It needs no GPU to build, and links the runtime statically.
if(NOT "$ENV{TORCH_CUDA_ARCH_LIST}" STREQUAL "")  # "8.6 9.0+PTX", as for torch's extensions.
  string(REGEX REPLACE "[ ,;]+" ";" architectures "$ENV{TORCH_CUDA_ARCH_LIST}")
  list(FILTER architectures EXCLUDE REGEX "^$")
  list(TRANSFORM architectures REPLACE "^([0-9]+)\\.([0-9][af]?)$" "\\1\\2-real")
  list(TRANSFORM architectures REPLACE "^([0-9]+)\\.([0-9][af]?)\\+PTX$" "\\1\\2")
else()
  # Machine code for Turing to Hopper, and for Blackwell where nvcc has it. The driver can compile
  # PTX only for a card at least as new as its target, so the oldest architecture has the PTX.
  set(architectures 75 80-real 90-real)
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known)
  if(known MATCHES "sm_120")
    list(APPEND architectures 100-real 120-real)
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
