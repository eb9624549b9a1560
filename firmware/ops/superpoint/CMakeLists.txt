add_sources(select.c superpoint.c)
add_tier_sources(base kernels.c peaks.c)
