add_sources(brief.c features.c find.c selection.c spacing.c)
add_tier_sources(base detect.c)
