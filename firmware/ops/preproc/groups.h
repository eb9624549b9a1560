/* Plans the windows from which the direct kernels take a crop's taps. */
#pragma once

#include "columns.h"

/* `taps` is the number for each sample, 2 or 4. A row has at least MAX_GROUP_WINDOW bytes. */
struct group_program groups_plan(const struct crop_columns *columns,
                                 const struct source_plane *plane, unsigned taps,
                                 struct arena *arena);
