add_sources(simor_depth.c)
add_tier_sources(base row.c)
