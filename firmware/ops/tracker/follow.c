/* Follows one point down a pyramid, by Lucas-Kanade iterations on each level. */
#include "tracker.h"

#define LEAST_STEP_SQUARED 14.7456f /* 0.03 pixels, in subpixels */
#define GREATEST_STEP ((float)(TRACKER_MAX_SIDE * SUBPIXELS))

/* In subpixels. */
struct position {
    int32_t x, y;
};

/* The last position that was sampled, from the window's own, and the step that it called for. */
struct motion {
    struct position offset;
    struct point step;
};

static void pad_row(uint8_t *padded, const uint8_t *row, int32_t width, int32_t left,
                    int32_t count) {
    const int32_t before = clamp_index(-left, 0, count), end = clamp_index(width - left, 0, count);
    if (before)
        memset(padded, row[0], before);
    if (before < end)
        memcpy(padded + before, row + (left + before), end - before);
    if (end < count)
        memset(padded + end, row[width - 1], count - end);
}

/* For the samples within `reach` pixels of `centre`, wherever that is. */
static struct pixel_patch patch_around(const struct level *level, const uint8_t *image,
                                       struct position centre, int32_t reach,
                                       struct search_scratch *scratch) {
    const int32_t width = level->width, height = level->height, count = 2 * reach + 2;
    const int32_t left = (centre.x >> SUBPIXEL_BITS) - reach;
    const int32_t top = (centre.y >> SUBPIXEL_BITS) - reach;
    const int32_t right = centre.x & (SUBPIXELS - 1), down = centre.y & (SUBPIXELS - 1);
    const int32_t end_of_reads = (top + count - 1) * width + left + count + STRIP_MAX_COLUMNS - 1;
    if (left >= 0 && top >= 0 && left + count <= width && end_of_reads <= width * height)
        return (struct pixel_patch){image + top * width + left, width, right, down};
    for (int32_t y = 0; y < count; y++)
        pad_row(scratch->padded[y], image + clamp_index(top + y, 0, height - 1) * width, width,
                left, count);
    return (struct pixel_patch){(const uint8_t *)scratch->padded, PADDED_PITCH, right, down};
}

/* What remains of `view` once the samples that lie outside the image are left out. Their replicated
 * pixels do not move with the scene, and on a top level they would lead far astray. */
static struct view cut_to_image(struct view view, const struct level *level, struct position centre,
                                int32_t half) {
    const int32_t left = half - (centre.x >> SUBPIXEL_BITS),
                  top = half - (centre.y >> SUBPIXEL_BITS);
    const int32_t right = half + (int32_t)level->width + (-centre.x >> SUBPIXEL_BITS);
    const int32_t bottom = half + (int32_t)level->height + (-centre.y >> SUBPIXEL_BITS);
    return (struct view){
        clamp_index(left, view.left, view.right), clamp_index(top, view.top, view.bottom),
        clamp_index(right, view.left, view.right), clamp_index(bottom, view.top, view.bottom)};
}

static bool is_same_view(struct view a, struct view b) {
    return a.left == b.left && a.top == b.top && a.right == b.right && a.bottom == b.bottom;
}

/* Whether both eigenvalues exceed `least`. */
static bool is_solvable(float xx, float xy, float yy, float least) {
    return xx > least && (xx - least) * (yy - least) > xy * xy;
}

/* A window with almost no texture can call for a step that no integer holds. */
static float limited(float step) {
    return step < -GREATEST_STEP ? -GREATEST_STEP : step > GREATEST_STEP ? GREATEST_STEP : step;
}

static bool has_converged(struct point step) {
    return step.x * step.x + step.y * step.y < LEAST_STEP_SQUARED;
}

/* Rounds once, as a cast would, with no library call on a 32-bit core. |sum| is below 2^40. */
static float sum_to_float(int64_t sum) {
    return (float)(int32_t)(sum >> 16) * 65536.0f + (float)(int32_t)(sum & 0xFFFF);
}

static int32_t nearest(float value) {
    return (int32_t)(value + (value < 0 ? -0.5f : 0.5f));
}

static struct position confine(const struct level *level, int32_t margin, int32_t x, int32_t y) {
    const int32_t least = -margin * SUBPIXELS;
    return (struct position){clamp_index(x, least, (level->width - 1) * SUBPIXELS - least),
                             clamp_index(y, least, (level->height - 1) * SUBPIXELS - least)};
}

/* Improves `motion` on one level. False if the point is lost, for want of texture at `origin`. */
static bool refine(const struct search *search, const struct level *level, size_t image,
                   struct position origin, struct motion *motion, struct search_scratch *scratch) {
    const int32_t half = search->window_half, side = 2 * half + 1;
    struct pixel_patch patch =
        patch_around(level, level_image(level, PREVIOUS, image), origin, half + 1, scratch);
    search->kernels->sample(&scratch->window, side, &patch);
    const struct view whole = {0, 0, side, side};
    const struct view in_previous = cut_to_image(whole, level, origin, half);
    const struct texture texture = search->kernels->describe(&scratch->window, side, in_previous);
    const float xx = (int32_t)texture.xx, xy = (int32_t)texture.xy, yy = (int32_t)texture.yy;
    const bool is_full_size = level == search->pyramid.levels;
    /* A reduced image may hold too few of the window's samples to say anything of its texture. */
    if (!is_solvable(xx, xy, yy, is_full_size ? search->least_texture : 0))
        return !is_full_size && !is_same_view(in_previous, whole);

    const float gain = 4.0f / (xx * yy - xy * xy);
    const uint8_t *current = level_image(level, CURRENT, image);
    struct position at =
        confine(level, half, origin.x + motion->offset.x, origin.y + motion->offset.y);
    struct view described = in_previous;
    struct projection own = texture.own;
    for (uint32_t iteration = 0; iteration < search->max_iterations; iteration++) {
        const struct view in_both = cut_to_image(in_previous, level, at, half);
        if (!is_same_view(in_both, described))
            own = search->kernels->describe(&scratch->window, side, described = in_both).own;
        patch = patch_around(level, current, at, half, scratch);
        const struct projection seen = search->kernels->project(&scratch->window, side, &patch);
        const float error_x = sum_to_float(own.x - seen.x);
        const float error_y = sum_to_float(own.y - seen.y);
        const struct point step = {limited((yy * error_x - xy * error_y) * gain),
                                   limited((xx * error_y - xy * error_x) * gain)};
        *motion = (struct motion){{at.x - origin.x, at.y - origin.y}, step};
        if (has_converged(step))
            break;
        const struct position next =
            confine(level, half, at.x + nearest(step.x), at.y + nearest(step.y));
        if (next.x == at.x && next.y == at.y) /* every later iteration would be this one */
            break;
        at = next;
    }
    return true;
}

/* False for a NaN. */
static bool is_inside(const struct level *level, struct point point) {
    return point.x >= 0 && point.x <= level->width - 1 && point.y >= 0 &&
           point.y <= level->height - 1;
}

/* Adding zero would change -0.0. */
static float moved(float seed, int32_t offset, float step) {
    const float pixels = ((float)offset + step) * (1.0f / SUBPIXELS);
    return pixels == 0 ? seed : seed + pixels;
}

static struct position in_subpixels(struct point point) {
    return (struct position){nearest(point.x * SUBPIXELS), nearest(point.y * SUBPIXELS)};
}

/* The mean absolute difference between the last window that was refined and that around `result`.
 */
static float error_at(const struct search *search, size_t image, struct point result,
                      struct search_scratch *scratch) {
    const struct level *level = search->pyramid.levels;
    const int32_t half = search->window_half, side = 2 * half + 1;
    const struct pixel_patch patch = patch_around(level, level_image(level, CURRENT, image),
                                                  in_subpixels(result), half + 1, scratch);
    search->kernels->sample(&scratch->found, side, &patch);
    int32_t sum = 0;
    for (int32_t y = 1; y <= side; y++) {
        for (int32_t x = 1; x <= side; x++) {
            const int32_t difference = scratch->window.samples[y][x] - scratch->found.samples[y][x];
            sum += difference < 0 ? -difference : difference;
        }
    }
    return (float)sum / (float)(SUBPIXELS * side * side);
}

bool follow_point(const struct search *search, size_t image, struct point *point, float *error,
                  struct search_scratch *scratch) {
    const struct level *levels = search->pyramid.levels;
    if (!is_inside(levels, *point))
        return false;
    const struct position seed = in_subpixels(*point);
    struct motion motion = {0};
    for (uint32_t level = search->pyramid.top; level > 0; level--) {
        const struct position origin = {seed.x >> level, seed.y >> level};
        if (!refine(search, &levels[level], image, origin, &motion, scratch))
            return false;
        motion = (struct motion){.offset = {2 * (motion.offset.x + nearest(motion.step.x)),
                                            2 * (motion.offset.y + nearest(motion.step.y))}};
    }
    if (!refine(search, levels, image, seed, &motion, scratch))
        return false;
    const struct point result = {moved(point->x, motion.offset.x, motion.step.x),
                                 moved(point->y, motion.offset.y, motion.step.y)};
    if (!is_inside(levels, result))
        return false;
    if (search->measures_error) {
        *error = error_at(search, image, result, scratch);
        if (*error > search->error_threshold)
            return false;
    }
    if (search->requires_convergence && !has_converged(motion.step))
        return false;
    *point = result;
    return true;
}
