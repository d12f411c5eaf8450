# Compiler settings for every native target, tests included.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
get_filename_component(BOXNMS_CSRC "${CMAKE_CURRENT_LIST_DIR}/../csrc" ABSOLUTE)
include_directories("${BOXNMS_CSRC}")

# -O3 takes longer, and makes the engine no faster than -O2 with its loops unrolled.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Results are defined without fused multiply-add.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-Wall;-Wno-psabi>")

option(TORCHNMS_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(TORCHNMS_SANITIZE)
  add_compile_definitions(BOXNMS_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
