/* The taps and weights of an antialiasing filter along one axis. They are Pillow's, to the bit. */
#pragma once

#include "axis.h"
#include "rows.h"

struct filter {
    const struct axis *axis;
    bool cubic;
    unsigned shift;        /* 1 where the plane is subsampled */
    double step;           /* from one sample to the next, in source pixels */
    double reach, density; /* how far the curve extends, and how much of it one pixel covers */
};

/* Consecutive rows or columns of a plane. One just outside the frame stands for all the padding on
 * that side. */
struct index_range {
    int32_t first, end;
};

/* Where filter_weigh works: an element of each for every tap of a sample, and two more weights. */
struct filter_scratch {
    double *heights;
    int32_t *weights;
};

struct filter filter_make(const struct axis *axis, bool cubic, unsigned shift);

size_t filter_most_taps(const struct filter *filter);

/* Neither end falls as `index` rises. */
struct index_range filter_window(const struct filter *filter, int32_t index);

/* Stores the window's weights after `lead` zeros (0 or 1), and fills up the last pair with zero.
 * Taps that read the same stored pixel become one. */
void filter_weigh(const struct filter *filter, int32_t index, size_t lead,
                  struct filter_scratch scratch, struct weight_pair *pairs);

/* False if a weight is too large to have a coarse part. There are at most MAX_ESTIMATE_PAIRS. */
bool filter_estimate(const struct weight_pair *pairs, size_t count, struct estimate *estimate);
