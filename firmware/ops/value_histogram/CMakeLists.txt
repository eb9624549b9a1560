add_sources(binning.c value_histogram.c)
add_tier_sources(all locate.c)
