cmake_minimum_required(VERSION 3.18)
project(evrun_firmware C)

option(EVFW_WERROR "Treat warnings as errors" OFF)
set(EVFW_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(EVFW_HARNESS "" CACHE STRING "A program from fuzz/ to build as well: fuzz or races")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The contracts spell out every rounding, so a multiply and an add must never be fused.
# Nothing reads errno or the floating-point flags.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wextra -Wshadow -Wvla)
# A short loop that straddles two cache lines is slower, and any edit could move one there.
add_compile_options(-falign-loops=32)
if(EVFW_WERROR)
  add_compile_options(-Werror)
endif()
if(EVFW_SANITIZE)
  add_compile_options(-fsanitize=${EVFW_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${EVFW_SANITIZE})
endif()
include_directories(include ops)

add_library(evfw STATIC
  ops/entry.c
  ops/spans.c
  ops/argmax/argmax.c
  ops/argmax/walk.c
  ops/box_decode/activation.c
  ops/box_decode/box_checks.c
  ops/box_decode/box_decode.c
  ops/box_decode/candidates.c
  ops/box_decode/fields.c
  ops/box_decode/select.c
  ops/column/column.c
  ops/column/totals.c
  ops/features/brief.c
  ops/features/features.c
  ops/features/find.c
  ops/features/selection.c
  ops/features/spacing.c
  ops/head/head.c
  ops/head/heap.c
  ops/histogram/histogram.c
  ops/preproc/canvas.c
  ops/preproc/columns.c
  ops/preproc/convert.c
  ops/preproc/decode.c
  ops/preproc/filter.c
  ops/preproc/gather.c
  ops/preproc/preproc.c
  ops/preproc/resampler.c
  ops/preproc/sampler.c
  ops/preproc/source.c
  ops/reduce/reduce.c
  ops/scan/scan.c
  ops/simor_depth/simor_depth.c
  ops/superpoint/select.c
  ops/superpoint/superpoint.c
  ops/tensor/tensor.c
  ops/tracker/follow.c
  ops/tracker/pyramid.c
  ops/tracker/tracker.c
  ops/transform/block.c
  ops/transform/copy.c
  ops/transform/transform.c
  ops/transform/walk.c
  ops/value_histogram/binning.c
  ops/value_histogram/tally.c
  ops/value_histogram/value_histogram.c)

# Compiles the portable kernels again for one instruction set, with that set's overrides.
function(add_tier name)
  cmake_parse_arguments(TIER "" "" "FLAGS;SOURCES" ${ARGN})
  add_library(tier_${name} OBJECT
    ops/argmax/kernels.c
    ops/column/kernels.c
    ops/histogram/count.c
    ops/preproc/rows.c
    ops/transform/kernels.c
    ops/value_histogram/locate.c
    ${TIER_SOURCES})
  target_compile_definitions(tier_${name} PRIVATE EVFW_TIER=${name})
  target_compile_options(tier_${name} PRIVATE ${TIER_FLAGS})
  target_sources(evfw PRIVATE $<TARGET_OBJECTS:tier_${name}>)
  set(TIER_TARGETS ${TIER_TARGETS} tier_${name} PARENT_SCOPE)
endfunction()

# Kernels that gain little from wider tiers. EVFW_BASE_TIER_TABLE in tier.h lends them to those.
set(BASE
  ops/box_decode/coding.c
  ops/box_decode/masks.c
  ops/box_decode/score.c
  ops/box_decode/screen.c
  ops/tracker/kernels.c
  ops/simor_depth/row.c
  ops/superpoint/kernels.c
  ops/features/detect.c
)

add_tier(scalar SOURCES ${BASE})
# Written once over simd/, for every instruction set that has vectors.
set(VECTOR ops/preproc/rows_vector.c ops/transform/narrow.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # ports/linux/cpu.c checks for the same features.
  set(AVX2 -mavx2 -mfma -mf16c -mbmi2 -mpopcnt)
  set(ROWS ${VECTOR} ops/preproc/rows_avx2.c ops/preproc/rows_filter_avx2.c)
  add_tier(avx2 FLAGS ${AVX2} SOURCES ${BASE} ${ROWS})
  set(AVX512 ${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  add_tier(avx512 FLAGS ${AVX512} SOURCES ${ROWS} ops/preproc/rows_avx512.c)
  add_tier(avx512vbmi
    FLAGS ${AVX512} -mavx512vbmi -mavx512vbmi2 -mavx512bitalg -mgfni
    SOURCES ${ROWS} ops/preproc/rows_avx512.c ops/histogram/count_avx512.c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  # Every AArch64 compiler announces NEON, so the tiers that override with it need their own macro.
  set(ROWS ${VECTOR} ops/preproc/rows_neon.c ops/preproc/rows_filter_neon.c)
  add_tier(neon FLAGS -DEVFW_NEON SOURCES ${BASE} ${ROWS} ops/histogram/count_neon.c)
  add_tier(neonfp16
    FLAGS -DEVFW_NEON -DEVFW_NEONFP16 -march=armv8.2-a+fp16
    SOURCES ${ROWS} ops/preproc/rows_neonfp16.c)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Generic") # no operating system: the platform brings its own port
  return()
endif()

find_package(Threads REQUIRED)
add_executable(evrun-firmware
  ports/linux/cpu.c
  ports/linux/main.c
  ports/linux/window.c
  ports/linux/workers.c)
target_compile_definitions(evrun-firmware PRIVATE _GNU_SOURCE)
target_link_libraries(evrun-firmware PRIVATE evfw Threads::Threads m)

install(TARGETS evrun-firmware DESTINATION evrun/libexec)

if(EVFW_HARNESS)
  add_subdirectory(fuzz)
endif()
