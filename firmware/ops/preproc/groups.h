/* Plans the windows from which the direct kernels take a crop's taps. */
#pragma once

#include "columns.h"

/* For samples of two or four taps. The result has no windows if the taps lie too far apart, or if a
 * row is too short. */
struct group_program groups_plan(const struct crop_columns *columns,
                                 const struct source_plane *plane, unsigned lanes,
                                 struct arena *arena);
