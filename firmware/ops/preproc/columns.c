#include "columns.h"

static const struct {
    size_t taps, weights;
} shapes[] = {[PICK] = {1, 0}, [MEAN] = {2, 0}, [LERP] = {2, 2}, [CUBIC] = {4, 4}, [BOX] = {4, 1}};

/* Free of branches, so that the compiler can vectorise it for each method. */
static inline void plan_taps(const struct columns *columns, struct axis axis, enum method method) {
    const int32_t per_list = (int32_t)shapes[method].taps, count = (int32_t)columns->count;
    uint16_t *restrict sources = columns->sources;
    uint8_t *restrict used = columns->used;
    axis.clamps_to_frame = true; /* a tap outside gathers the edge, and is replaced afterwards */
    for (int32_t list = 0; list < (int32_t)columns->lists; list++)
        for (int32_t i = 0; i < count; i++) {
            struct taps taps = axis_taps(&axis, method, axis.first + i);
            for (int32_t n = 0; n < per_list; n++) {
                int32_t at = (list * count + i) * per_list + n, tap = list * per_list + n;
                sources[at] = (uint16_t)axis_source(&axis, taps, tap);
                if (method == BOX)
                    used[at] = tap < taps.count;
            }
        }
}

static void plan_weights(const struct columns *columns, struct axis axis, enum method method) {
    float *const *weights = columns->weights;
    for (int32_t i = 0; method == LERP && i < axis.count; i++) {
        float fraction = lerp_fraction(axis_taps(&axis, LERP, axis.first + i));
        weights[0][i] = fraction * 8192;
        weights[1][i] = fraction * 8191;
    }
    for (int32_t tap = 0; method == CUBIC && tap < 4; tap++)
        for (int32_t i = 0; i < axis.count; i++)
            weights[tap][i] = cubic_weight(axis_taps(&axis, CUBIC, axis.first + i), tap);
    for (int32_t i = 0; method == BOX && i < axis.count; i++)
        weights[0][i] = (float)axis_taps(&axis, BOX, axis.first + i).count;
}

static void list_outside_taps(struct columns *columns, const struct axis *axis,
                              enum method method) {
    const size_t per_list = shapes[method].taps;
    for (size_t at = 0; at < columns->tap_count; at += per_list) {
        size_t list = at / per_list / columns->count, i = at / per_list % columns->count;
        struct taps taps = axis_taps(axis, method, axis->first + (int32_t)i);
        for (size_t n = 0; n < per_list; n++)
            if (axis_source(axis, taps, (int32_t)(list * per_list + n)) == OUTSIDE)
                columns->outside[columns->outside_count++] = (uint16_t)(at + n);
    }
}

void columns_plan(struct columns *columns, const struct axis *axis, enum method method,
                  struct arena *arena) {
    size_t count = (size_t)axis->count;
    size_t lists = method == BOX && axis_box_footprint(axis) > 4 ? 2 : 1;
    size_t tap_count = lists * count * shapes[method].taps;
    *columns = (struct columns){.count = count, .lists = lists, .tap_count = tap_count};
    columns->sources = arena_take(arena, tap_count * sizeof(uint16_t));
    columns->outside = arena_take(arena, tap_count * sizeof(uint16_t));
    if (method == BOX)
        columns->used = take_row(arena, lists * count, 4);
    for (size_t n = 0; n < shapes[method].weights; n++) {
        columns->weights[n] = take_row(arena, count, sizeof(float));
        /* Left-over bytes could be subnormal, which is slow on some CPUs. */
        memset(columns->weights[n] + count, 0, ROW_SLACK * sizeof(float));
    }
    if (method == PICK)
        plan_taps(columns, *axis, PICK);
    else if (method == LERP || method == MEAN)
        plan_taps(columns, *axis, LERP);
    else
        plan_taps(columns, *axis, method);
    plan_weights(columns, *axis, method);
    if (axis_reads_padding(axis))
        list_outside_taps(columns, axis, method);
}
