# Adds the CPU engine to a target, compiled once for each instruction set.
function(link_cpu_engine target)
  set(sets portable)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND sets avx2 avx512)
  endif()
  set(flags_avx2 -mavx2 -mbmi -mbmi2 -mf16c -mpopcnt)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  set(sources greedy soft matrix candidates entries integer_boxes labels overlaps sort)
  list(TRANSFORM sources REPLACE ".+" "${BOXNMS_CSRC}/cpu/\\0.cpp")

  target_sources(${target} PRIVATE "${BOXNMS_CSRC}/cpu/buffer.cpp" "${BOXNMS_CSRC}/cpu/dispatch.cpp")
  # Narrowest first. Of an inline function that several share, such as one of the standard library,
  # the linker keeps the first copy, and that must be one which all its callers can run.
  foreach(set IN LISTS sets)
    add_library(engine_${set} OBJECT ${sources})
    target_compile_definitions(engine_${set} PRIVATE BOXNMS_ISA=${set} BOXNMS_ISA_NAME="${set}")
    target_compile_options(engine_${set} PRIVATE ${flags_${set}} $<$<NOT:$<BOOL:${TORCHNMS_SANITIZE}>>:-funroll-loops>)
    target_link_libraries(${target} PRIVATE $<TARGET_OBJECTS:engine_${set}>)
    add_dependencies(${target} engine_${set})
  endforeach()
endfunction()
