#include "columns.h"

static const struct {
    size_t taps, weights;
} shapes[] = {[PICK] = {1, 0}, [MEAN] = {2, 0}, [LERP] = {2, 2}, [CUBIC] = {4, 4}, [BOX] = {0, 1}};

/* Free of branches, so that the compiler can vectorise it for each method. */
static inline void plan_taps(const struct crop_columns *columns, struct axis axis,
                             enum method method, int32_t per_sample) {
    uint16_t *restrict sources = columns->sources;
    axis.clamps_to_frame = true; /* a tap outside gathers the edge, and is replaced afterwards */
    for (int32_t i = 0, count = (int32_t)columns->count; i < count; i++) {
        struct taps taps = axis_taps(&axis, method, axis.first + i);
        for (int32_t tap = 0; tap < per_sample; tap++)
            sources[i * per_sample + tap] = (uint16_t)axis_source(&axis, taps, tap);
    }
}

static void plan_weights(const struct crop_columns *columns, struct axis axis, enum method method) {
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

/* Half of a fraction's distance from 0 or 1, as trying every fraction and pair of bytes shows.
 * Positive floats sort as their bits do, and integers let the compiler vectorise. */
static float least_gap(const struct crop_columns *columns) {
    const float *times_8192 = columns->weights[0];
    int32_t least = (int32_t)float_bits(8192);
    for (size_t i = 0; i < columns->count; i++) {
        const float rest = 8192 - times_8192[i];
        const int32_t distance = (int32_t)float_bits(times_8192[i] < rest ? times_8192[i] : rest);
        const int32_t counted = distance ? distance : INT32_MAX; /* 0 and 1 give whole numbers */
        least = counted < least ? counted : least;
    }
    return float_of_bits((uint32_t)least) / (2 * 8192);
}

static void list_outside_taps(struct crop_columns *columns, const struct axis *axis,
                              enum method method) {
    const size_t per_sample = columns->tap_count / columns->count;
    for (size_t i = 0; i < columns->count; i++) {
        struct taps taps = axis_taps(axis, method, axis->first + (int32_t)i);
        for (size_t tap = 0; tap < per_sample; tap++)
            if (axis_source(axis, taps, (int32_t)tap) == OUTSIDE)
                columns->outside[columns->outside_count++] = (uint16_t)(i * per_sample + tap);
    }
}

void columns_plan(struct crop_columns *columns, const struct axis *axis, enum method method,
                  struct arena *arena) {
    size_t count = (size_t)axis->count;
    size_t per_sample =
        method == BOX ? evfw_round_up((size_t)axis_box_footprint(axis), 2) : shapes[method].taps;
    size_t tap_count = count * per_sample;
    *columns = (struct crop_columns){.count = count, .tap_count = tap_count};
    columns->sources = arena_take(arena, tap_count * sizeof(uint16_t));
    columns->outside = arena_take(arena, tap_count * sizeof(uint16_t));
    for (size_t n = 0; n < shapes[method].weights; n++) {
        columns->weights[n] = take_row(arena, count, sizeof(float));
        /* Left-over bytes could be subnormal, which is slow on some CPUs. */
        memset(columns->weights[n] + count, 0, ROW_SLACK * sizeof(float));
    }
    if (method == PICK)
        plan_taps(columns, *axis, PICK, 1);
    else if (method == LERP || method == MEAN)
        plan_taps(columns, *axis, LERP, 2);
    else
        plan_taps(columns, *axis, method, (int32_t)per_sample);
    plan_weights(columns, *axis, method);
    if (method == LERP)
        columns->least_gap = least_gap(columns);
    if (axis_reads_padding(axis))
        list_outside_taps(columns, axis, method);
}

static inline struct gather_program plan_steps(const struct crop_columns *columns,
                                               const struct source_plane *plane,
                                               struct gather_shape shape, size_t per_tap,
                                               struct arena *arena) {
    const size_t taps = columns->tap_count, pixel_bytes = plane->pixel_bytes;
    const size_t last_window = plane->row_bytes - evfw_min(plane->row_bytes, shape.window);
    const size_t reach = shape.window - pixel_bytes; /* from a window's start to its last pixel */
    const unsigned shift = plane->x_shift;
    const uint16_t *sources = columns->sources;
    struct gather_step *steps = arena_take(arena, (taps + 1) * sizeof *steps);
    uint8_t *indices = take_row(arena, taps, per_tap);

    size_t step_count = 0, longest = 0;
    for (size_t first = 0, tap; first < taps; first = tap) {
        /* Taps rise, except that the next pixel's may start further left than this one's end. */
        size_t leftmost = sources[first];
        for (tap = first + 1; tap < evfw_min(taps, first + 5); tap++)
            leftmost = evfw_min(leftmost, sources[tap]);
        size_t window = (leftmost >> shift) * pixel_bytes & -(size_t)shape.alignment;
        size_t own = (size_t)(sources[first] >> shift) * pixel_bytes;
        window = evfw_min(own - window <= reach ? window : own, last_window);

        size_t limit = evfw_min(taps, first + shape.indices / per_tap);
        for (tap = first; tap < limit; tap++) {
            size_t index = (size_t)(sources[tap] >> shift) * pixel_bytes - window;
            if (index > reach) /* or, having wrapped round, left of the window */
                break;
            for (size_t byte = 0; byte < per_tap; byte++)
                indices[tap * per_tap + byte] = (uint8_t)(index + byte);
        }
        steps[step_count++] = (struct gather_step){(uint16_t)window, (uint16_t)(first * per_tap)};
        longest = tap - first > longest ? tap - first : longest;
    }
    steps[step_count] = (struct gather_step){0, (uint16_t)(taps * per_tap)};
    uint8_t *pixels = per_tap > 1 ? take_row(arena, taps, per_tap) : NULL;
    return (struct gather_program){steps,        step_count,         indices, taps, longest,
                                   shape.window, plane->pixel_bytes, pixels};
}

struct gather_program gather_plan(const struct crop_columns *columns,
                                  const struct source_plane *plane,
                                  const struct row_kernels *kernels, struct arena *arena) {
    int spread = columns->sources[columns->tap_count - 1] - columns->sources[0];
    struct gather_shape shape =
        kernels->gather_shape(plane->pixel_bytes, spread > (int)columns->tap_count);
    if (shape.indexes_bytes)
        return plan_steps(columns, plane, shape, plane->pixel_bytes, arena);
    return plan_steps(columns, plane, shape, 1, arena);
}
