add_sources(follow.c pyramid.c tracker.c)
add_tier_sources(base kernels.c)
