add_sources(block.c copy.c transform.c walk.c)
add_tier_sources(all kernels.c)
add_tier_sources(vector narrow.c)
