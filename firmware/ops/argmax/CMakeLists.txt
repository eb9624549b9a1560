add_sources(argmax.c walk.c)
add_tier_sources(all kernels.c)
