add_sources(canvas.c columns.c convert.c decode.c filter.c gather.c preproc.c resampler.c sampler.c
  source.c)
add_tier_sources(all rows.c)
add_tier_sources(vector rows_vector.c)
add_tier_sources(avx2 rows_avx2.c rows_filter_avx2.c)
add_tier_sources(avx512 rows_avx512.c)
add_tier_sources(neon rows_neon.c rows_filter_neon.c)
add_tier_sources(neonfp16 rows_neonfp16.c)
