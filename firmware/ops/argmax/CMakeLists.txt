add_sources(argmax.c)
add_tier_sources(all kernels.c)
