#include "gather.h"

static inline struct gather_program plan(const struct columns *columns,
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

struct gather_program gather_plan(const struct columns *columns, const struct source_plane *plane,
                                  const struct row_kernels *kernels, struct arena *arena) {
    int spread = columns->sources[columns->tap_count - 1] - columns->sources[0];
    struct gather_shape shape =
        kernels->gather_shape(plane->pixel_bytes, spread > (int)columns->tap_count);
    if (shape.indexes_bytes)
        return plan(columns, plane, shape, plane->pixel_bytes, arena);
    return plan(columns, plane, shape, 1, arena);
}
