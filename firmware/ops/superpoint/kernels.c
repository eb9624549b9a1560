/* SuperPoint's kernels, for this tier. */
#include "superpoint/describe.h"
#include "superpoint/peaks.h"
#include "superpoint/score.h"

const struct superpoint_kernels EVFW_TIERED(superpoint_kernels) = {score_row, find_peaks, describe,
                                                                   best_pixel};
