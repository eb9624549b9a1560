/* Plans the shuffles that pick a crop's taps out of one plane's rows. */
#pragma once

#include "columns.h"
#include "job.h"

/* No window passes the end of the row, unless the whole row is shorter than one. */
struct gather_program gather_plan(const struct columns *columns, const struct source_plane *plane,
                                  const struct row_kernels *kernels, struct arena *arena);
