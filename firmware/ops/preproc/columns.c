#include "preproc/columns.h"

static const struct {
    size_t taps, weights;
} shapes[] = {[PICK] = {1, 0}, [MEAN] = {2, 0}, [LERP] = {2, 1}, [CUBIC] = {4, 4}, [BOX] = {4, 1}};

static inline void plan_taps(struct columns *columns, const struct axis axis, enum method method) {
    const size_t per_list = shapes[method].taps, count = columns->count;
    for (size_t list = 0; list < columns->lists; list++)
        for (size_t i = 0; i < count; i++) {
            struct taps taps = axis_taps(&axis, method, axis.first + (int32_t)i);
            for (size_t n = 0; n < per_list; n++) {
                size_t at = (list * count + i) * per_list + n;
                int32_t tap = (int32_t)(list * per_list + n);
                int32_t source = axis_source(&axis, taps, tap);
                if (source == OUTSIDE) {
                    columns->outside[columns->outside_count++] = (uint16_t)at;
                    source = axis.origin + taps.first + tap <= 0 ? 0 : axis.frame_extent - 1;
                }
                columns->sources[at] = (int16_t)source;
                if (method == CUBIC)
                    columns->weights[n][i] = cubic_weight(taps, tap);
                if (method == BOX)
                    columns->used[at] = tap < taps.count;
            }
            if (method == LERP)
                columns->weights[0][i] = lerp_fraction(taps);
            if (method == BOX)
                columns->weights[0][i] = (float)taps.count;
        }
}

void columns_plan(struct columns *columns, const struct axis *axis, enum method method,
                  struct arena *arena) {
    size_t count = (size_t)axis->count;
    size_t lists = method == BOX && axis_box_footprint(axis) > 4 ? 2 : 1;
    size_t tap_count = lists * count * shapes[method].taps;
    *columns = (struct columns){.count = count, .lists = lists, .tap_count = tap_count};
    columns->sources = arena_take(arena, tap_count * sizeof(int16_t));
    columns->outside = arena_take(arena, tap_count * sizeof(uint16_t));
    if (method == BOX)
        columns->used = take_row(arena, lists * count, 4);
    for (size_t n = 0; n < shapes[method].weights; n++) {
        columns->weights[n] = take_row(arena, count, sizeof(float));
        /* Left-over bytes could be subnormal, which is slow on some CPUs. */
        memset(columns->weights[n] + count, 0, ROW_SLACK * sizeof(float));
    }
    /* The common methods get a loop of their own: set-up is a tenth of a small crop's time. */
    if (method == PICK)
        plan_taps(columns, *axis, PICK);
    else if (method == LERP)
        plan_taps(columns, *axis, LERP);
    else
        plan_taps(columns, *axis, method);
}
