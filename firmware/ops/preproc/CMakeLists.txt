add_sources(canvas.c columns.c convert.c filter.c preproc.c resampler.c sampler.c
  source.c validate.c)
add_tier_sources(all rows.c)
add_tier_sources(vector rows_vector.c)
add_tier_sources(avx2 rows_avx2.c)
add_tier_sources(avx512 rows_avx512.c)
add_tier_sources(neon rows_neon.c)
add_tier_sources(neonfp16 rows_neonfp16.c)
