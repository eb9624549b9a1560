/* The window kernels in vectors. They go down a strip of I16_LANES columns at a time, so that each
 * row is blended once. Gradients are zero past the window's side, so whatever is sampled there adds
 * nothing. A lane of a sum gains two products a row, each below 2^24, so it can take 64 rows. */
#pragma once

#include "common/simd/simd.h"
#include "tracker.h"

_Static_assert(SUBPIXELS == 128, "the weights of load_blends_i16");

struct row_sampler {
    struct pixel_patch patch;
    i16v upper; /* the last row, blended across */
};

static inline struct row_sampler sampler_at(struct pixel_patch patch, size_t column) {
    patch.pixels += column;
    return (struct row_sampler){patch, load_blends_i16(patch.pixels, patch.right)};
}

static inline i16v next_samples(struct row_sampler *sampler) {
    struct pixel_patch *patch = &sampler->patch;
    const i16v upper = sampler->upper;
    patch->pixels += patch->pitch;
    sampler->upper = load_blends_i16(patch->pixels, patch->right);
    const i16v lower = sampler->upper, rise = BLEND_SIGN > 0 ? lower - upper : upper - lower;
    return BLEND_SIGN * upper +
           multiply_q15_i16(rise, (int16_t)(patch->down << (15 - SUBPIXEL_BITS)));
}

/* The subtraction is unsigned, because lanes past the window hold anything. */
static inline i16v gradient(i16v before, i16v after) {
    return shift_rounding_i16((i16v)((u16v)after - (u16v)before), GRADIENT_SHIFT);
}

static inline i16v first_columns(int32_t count) {
    static const int16_t ones_then_zeros[2 * STRIP_MAX_COLUMNS] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                                   -1, -1, -1, -1, -1, -1, -1, -1};
    return load_i16(ones_then_zeros + STRIP_MAX_COLUMNS - clamp_index(count, 0, I16_LANES));
}

static void sample(struct window *window, size_t side, const struct pixel_patch *patch) {
    for (size_t x = 0; x < side + 2; x += I16_LANES) {
        struct row_sampler sampler = sampler_at(*patch, x);
        for (size_t y = 0; y < side + 2; y++)
            store_i16(&window->samples[y][x], next_samples(&sampler));
    }
}

static struct texture describe(struct window *window, size_t side, struct view view) {
    struct texture texture = {0};
    for (int32_t x = 0; x < (int32_t)side; x += I16_LANES) {
        const i16v columns = first_columns(view.right - x) & ~first_columns(view.left - x);
        i16v above = load_i16(&window->samples[0][x + 1]);
        i16v middle = load_i16(&window->samples[1][x + 1]);
        i32v xx = {0}, xy = {0}, yy = {0}, own_x = {0}, own_y = {0};
        for (int32_t y = 0; y < (int32_t)side; y++) {
            const i16v inside = y >= view.top && y < view.bottom ? columns : (i16v){0};
            const int16_t *row = &window->samples[y + 1][x];
            const i16v below = load_i16(&window->samples[y + 2][x + 1]);
            const i16v along_x = gradient(load_i16(row), load_i16(row + 2)) & inside;
            const i16v along_y = gradient(above, below) & inside;
            store_i16(&window->along_x[y][x], along_x);
            store_i16(&window->along_y[y][x], along_y);
            xx = add_products_i16(xx, along_x, along_x);
            xy = add_products_i16(xy, along_x, along_y);
            yy = add_products_i16(yy, along_y, along_y);
            own_x = add_products_i16(own_x, middle, along_x);
            own_y = add_products_i16(own_y, middle, along_y);
            above = middle, middle = below;
        }
        texture.xx += sum_i32(xx), texture.xy += sum_i32(xy), texture.yy += sum_i32(yy);
        texture.own.x += sum_i32(own_x), texture.own.y += sum_i32(own_y);
    }
    return texture;
}

static struct projection project(const struct window *window, size_t side,
                                 const struct pixel_patch *patch) {
    struct projection sums = {0};
    for (size_t x = 0; x < side; x += I16_LANES) {
        struct row_sampler sampler = sampler_at(*patch, x);
        i32v on_x = {0}, on_y = {0};
        for (size_t y = 0; y < side; y++) {
            const i16v samples = next_samples(&sampler);
            on_x = add_products_i16(on_x, samples, load_i16(&window->along_x[y][x]));
            on_y = add_products_i16(on_y, samples, load_i16(&window->along_y[y][x]));
        }
        sums.x += sum_i32(on_x), sums.y += sum_i32(on_y);
    }
    return sums;
}
