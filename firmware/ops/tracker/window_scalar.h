/* The window kernels in plain C. A row's sum fits 32 bits: 31 products, each below 2^24. */
#pragma once

#include "tracker.h"

static inline void sample_row(const struct pixel_patch *patch, size_t row, size_t count,
                              int16_t *restrict samples) {
    const uint8_t *above = patch->pixels + row * patch->pitch, *below = above + patch->pitch;
    const int16_t right = patch->right, left = SUBPIXELS - right, down = patch->down;
    for (size_t x = 0; x < count; x++) {
        const int16_t upper = above[x] * left + above[x + 1] * right;
        const int16_t rise = below[x] * left + below[x + 1] * right - upper;
        samples[x] = upper + ((rise * down + SUBPIXELS / 2) >> SUBPIXEL_BITS);
    }
}

static inline int16_t gradient(int16_t before, int16_t after) {
    return (after - before + (1 << (GRADIENT_SHIFT - 1))) >> GRADIENT_SHIFT;
}

static inline int32_t dot(const int16_t *a, const int16_t *b, size_t count) {
    int32_t sum = 0;
    for (size_t x = 0; x < count; x++)
        sum += a[x] * b[x];
    return sum;
}

static void sample(struct window *window, size_t side, const struct pixel_patch *patch) {
    for (size_t y = 0; y < side + 2; y++)
        sample_row(patch, y, side + 2, window->samples[y]);
}

static struct texture describe(struct window *window, size_t side, struct view view) {
    memset(window->along_x, 0, side * sizeof *window->along_x);
    memset(window->along_y, 0, side * sizeof *window->along_y);
    struct texture texture = {0};
    for (int32_t y = view.top; y < view.bottom; y++) {
        const int16_t *middle = window->samples[y + 1];
        int16_t *along_x = window->along_x[y], *along_y = window->along_y[y];
        for (int32_t x = view.left; x < view.right; x++) {
            along_x[x] = gradient(middle[x], middle[x + 2]);
            along_y[x] = gradient(window->samples[y][x + 1], window->samples[y + 2][x + 1]);
        }
        texture.xx += dot(along_x, along_x, side);
        texture.xy += dot(along_x, along_y, side);
        texture.yy += dot(along_y, along_y, side);
        texture.own.x += dot(middle + 1, along_x, side);
        texture.own.y += dot(middle + 1, along_y, side);
    }
    return texture;
}

static struct projection project(const struct window *window, size_t side,
                                 const struct pixel_patch *patch) {
    struct projection sums = {0};
    for (size_t y = 0; y < side; y++) {
        int16_t samples[WINDOW_MAX_SIDE];
        sample_row(patch, y, side, samples);
        sums.x += dot(samples, window->along_x[y], side);
        sums.y += dot(samples, window->along_y[y], side);
    }
    return sums;
}
