add_sources(brief.c features.c selection.c spacing.c)
add_tier_sources(base detect.c)
