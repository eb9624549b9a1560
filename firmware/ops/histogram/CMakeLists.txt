add_sources(histogram.c)
add_tier_sources(all count.c)
add_tier_sources(avx2 count_avx2.c)
add_tier_sources(avx512vbmi count_avx512.c)
