/* The window kernels, a strip at a time from top to bottom, so that each row is blended once.
 * Gradients are zero past the window's side, so whatever is sampled there adds nothing. */
#pragma once

#include "pyramid.h"
#include "strip.h"

struct descent {
    struct patch patch;
    strip upper;
};

static inline struct descent descent_at(struct patch patch, size_t column) {
    patch.pixels += column;
    return (struct descent){patch, strip_blend_across(patch.pixels, patch.right)};
}

static inline strip next_samples(struct descent *descent) {
    struct patch *patch = &descent->patch;
    const strip upper = descent->upper;
    patch->pixels += patch->pitch;
    descent->upper = strip_blend_across(patch->pixels, patch->right);
    return strip_blend_down(upper, descent->upper, patch->down);
}

static inline strip first_columns(int32_t count) {
    static const int16_t ones_then_zeros[2 * STRIP_MAX_COLUMNS] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                                   -1, -1, -1, -1, -1, -1, -1, -1};
    return strip_load(ones_then_zeros + STRIP_MAX_COLUMNS - clamp_index(count, 0, STRIP_COLUMNS));
}

static void sample(struct window *window, size_t side, const struct patch *patch) {
    for (size_t x = 0; x < side + 2; x += STRIP_COLUMNS) {
        struct descent descent = descent_at(*patch, x);
        for (size_t y = 0; y < side + 2; y++)
            strip_store(&window->samples[y][x], next_samples(&descent));
    }
}

static struct texture describe(struct window *window, size_t side, struct view view) {
    struct texture texture = {0};
    for (int32_t x = 0; x < (int32_t)side; x += STRIP_COLUMNS) {
        const strip columns = first_columns(view.right - x) & ~first_columns(view.left - x);
        strip above = strip_load(&window->samples[0][x + 1]);
        strip middle = strip_load(&window->samples[1][x + 1]);
        strip_sums xx = {0}, xy = {0}, yy = {0}, own_x = {0}, own_y = {0};
        for (int32_t y = 0; y < (int32_t)side; y++) {
            const strip inside = y >= view.top && y < view.bottom ? columns : (strip){0};
            const int16_t *row = &window->samples[y + 1][x];
            const strip below = strip_load(&window->samples[y + 2][x + 1]);
            const strip along_x = strip_gradient(strip_load(row), strip_load(row + 2)) & inside;
            const strip along_y = strip_gradient(above, below) & inside;
            strip_store(&window->along_x[y][x], along_x);
            strip_store(&window->along_y[y][x], along_y);
            xx = strip_add_products(xx, along_x, along_x);
            xy = strip_add_products(xy, along_x, along_y);
            yy = strip_add_products(yy, along_y, along_y);
            own_x = strip_add_products(own_x, middle, along_x);
            own_y = strip_add_products(own_y, middle, along_y);
            above = middle, middle = below;
        }
        texture.xx += strip_total(xx), texture.xy += strip_total(xy), texture.yy += strip_total(yy);
        texture.own.x += strip_total(own_x), texture.own.y += strip_total(own_y);
    }
    return texture;
}

static struct projection project(const struct window *window, size_t side,
                                 const struct patch *patch) {
    struct projection sums = {0};
    for (size_t x = 0; x < side; x += STRIP_COLUMNS) {
        struct descent descent = descent_at(*patch, x);
        strip_sums on_x = {0}, on_y = {0};
        for (size_t y = 0; y < side; y++) {
            const strip samples = next_samples(&descent);
            on_x = strip_add_products(on_x, samples, strip_load(&window->along_x[y][x]));
            on_y = strip_add_products(on_y, samples, strip_load(&window->along_y[y][x]));
        }
        sums.x += strip_total(on_x), sums.y += strip_total(on_y);
    }
    return sums;
}
