/* SuperPoint's kernels, for this tier. */
#include "describe.h"
#include "peaks.h"
#include "score.h"

const struct superpoint_kernels EVFW_TIERED(superpoint_kernels) = {score_row, find_peaks, describe,
                                                                   best_pixel};
