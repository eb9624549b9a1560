/* Sums and extents of a whole column, divided among the workers. */
#pragma once

#include "column.h"

/* The bits of the least and greatest finite values, with -0 below +0. Both are 0 if none is. */
struct column_extent {
    bool found;
    uint32_t least, greatest;
};

struct column_extent column_extent(const struct evfw_port *port, const struct columns *columns,
                                   bool uses_mask);

/* The bits of the sum of the selected rows. */
uint32_t column_sum(const struct evfw_port *port, const struct columns *columns);

/* The wrapping sum of the selected rows in first..end-1, on the calling worker. */
uint32_t column_wrapping_sum(const struct evfw_port *port, const struct columns *columns,
                             uint32_t first, uint32_t end, void *scratch);
