# Programs that run the firmware on seeds. Both need clang.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

function(add_harness name)
  add_executable(${name} ${ARGN} harness.c ../ports/linux/cpu.c)
  target_include_directories(${name} PRIVATE ../ports/linux)
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_link_options(${name} PRIVATE LINKER:--wrap=evfw_bind)
  target_link_libraries(${name} PRIVATE evfw Threads::Threads m)
endfunction()

if(EVFW_HARNESS STREQUAL "fuzz")
  add_harness(evfw-fuzz fuzzer.c)
  target_link_options(evfw-fuzz PRIVATE -fsanitize=fuzzer)
  target_compile_options(evfw PRIVATE -fsanitize=fuzzer-no-link)
  # Tracing the comparisons in a kernel's loops is slow, and no descriptor field is among them.
  foreach(tier IN LISTS TIER_TARGETS)
    target_compile_options(${tier} PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
  endforeach()
elseif(EVFW_HARNESS STREQUAL "races")
  add_harness(evfw-races races.c ../ports/linux/workers.c)
else()
  message(FATAL_ERROR "EVFW_HARNESS: must be fuzz or races, got ${EVFW_HARNESS}")
endif()
