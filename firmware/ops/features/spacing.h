#pragma once

#include "common/arena.h"
#include "corner.h"

/* Sorts a grid's winners, drops those too near a better one, and returns how many are left.
 * `corners` has room for twice `count`. What this takes from its copy of the arena is free again
 * afterwards. */
uint32_t sort_and_space(const struct evfw_features_desc *desc, corner *corners, uint32_t count,
                        struct arena arena);
