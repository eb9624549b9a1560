add_sources(block.c transforms.c)
add_tier_sources(all kernels.c)
add_tier_sources(vector narrow.c)
