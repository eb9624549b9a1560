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
  # A report needs only files and lines. Describing every variable too makes the build much slower.
  add_compile_options(-fsanitize=${EVFW_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${EVFW_SANITIZE})
endif()
include_directories(include .)

add_library(evfw STATIC ops/entry.c)

# A tier is one instruction set that kernels are compiled for. GROUPS says whose sources it takes.
function(add_tier name)
  cmake_parse_arguments(TIER "" "" "GROUPS;FLAGS" ${ARGN})
  add_library(tier_${name} OBJECT)
  target_compile_definitions(tier_${name} PRIVATE EVFW_TIER=${name})
  target_compile_options(tier_${name} PRIVATE ${TIER_FLAGS})
  set_target_properties(tier_${name} PROPERTIES GROUPS "all;${name};${TIER_GROUPS}")
  target_sources(evfw PRIVATE $<TARGET_OBJECTS:tier_${name}>)
  set(TIER_TARGETS ${TIER_TARGETS} tier_${name} PARENT_SCOPE)
endfunction()

add_tier(scalar GROUPS base)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # ports/linux/cpu.c checks for the same features.
  set(AVX2 -mavx2 -mfma -mf16c -mbmi2 -mpopcnt)
  set(AVX512 ${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  add_tier(avx2 GROUPS base vector FLAGS ${AVX2})
  add_tier(avx512 GROUPS vector avx2 FLAGS ${AVX512})
  add_tier(avx512vbmi GROUPS vector avx2 avx512
    FLAGS ${AVX512} -mavx512vbmi -mavx512vbmi2 -mavx512bitalg -mavx512vnni -mgfni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  # Every AArch64 compiler announces NEON, so the tiers that override with it need their own macro.
  add_tier(neon GROUPS base vector FLAGS -DEVFW_NEON)
  add_tier(neonfp16 GROUPS vector neon FLAGS -DEVFW_NEON -DEVFW_NEONFP16 -march=armv8.2-a+fp16)
endif()

# Each folder lists its own sources with these two functions. This one compiles them once.
function(add_sources)
  target_sources(evfw PRIVATE ${ARGN})
endfunction()

# This one compiles them for each tier in a group:
#   all      every tier
#   base     scalar and the first tier with vectors, for kernels that gain little from wider ones
#   vector   every tier but scalar
#   <tier>   that tier and those that extend it
function(add_tier_sources group)
  foreach(tier IN LISTS TIER_TARGETS)
    get_target_property(groups ${tier} GROUPS)
    if(group IN_LIST groups)
      target_sources(${tier} PRIVATE ${ARGN})
    endif()
  endforeach()
endfunction()

add_subdirectory(common)
file(GLOB source_lists CONFIGURE_DEPENDS ops/*/CMakeLists.txt)
foreach(source_list IN LISTS source_lists)
  get_filename_component(folder ${source_list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

if(CMAKE_SYSTEM_NAME STREQUAL "Generic") # no operating system: the platform brings its own port
  return()
endif()

find_package(Threads REQUIRED)
add_executable(evrun-firmware
  ports/linux/cpu.c
  ports/linux/interrupts.c
  ports/linux/main.c
  ports/linux/polling.c
  ports/linux/window.c
  ports/linux/workers.c)
target_compile_definitions(evrun-firmware PRIVATE _GNU_SOURCE)
target_link_libraries(evrun-firmware PRIVATE evfw Threads::Threads m)

install(TARGETS evrun-firmware DESTINATION evrun/libexec)

if(EVFW_HARNESS)
  add_subdirectory(fuzz)
endif()
