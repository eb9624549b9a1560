add_sources(activation.c box_checks.c box_decode.c candidates.c fields.c select.c)
add_tier_sources(base coding.c masks.c score.c screen.c)
