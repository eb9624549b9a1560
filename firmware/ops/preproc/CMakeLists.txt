add_sources(blocks.c box.c canvas.c columns.c convert.c filter.c groups.c preproc.c resampler.c
  sampler.c source.c validate.c)
add_tier_sources(all rows.c)
add_tier_sources(vector rows_vector.c)
add_tier_sources(avx2 rows_avx2.c rows_direct.c rows_filters_avx2.c)
add_tier_sources(avx512 rows_avx512.c)
add_tier_sources(avx512vbmi rows_filters_avx512.c)
add_tier_sources(neon rows_neon.c)
add_tier_sources(neonfp16 rows_neonfp16.c)

# GCC would move each value's steps to where it is used, undoing the order that these are written in.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(rows_direct.c rows_filters_avx2.c
    DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES COMPILE_OPTIONS -fno-tree-ter)
endif()
