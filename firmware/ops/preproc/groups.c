#include "groups.h"

enum { HALF_BYTES = GROUP_VECTOR_BYTES / 2, HALF_SAMPLES = GROUP_SAMPLES / 2 };

static inline size_t place_in_row(const struct source_plane *plane, uint16_t column) {
    return (size_t)(column >> plane->x_shift) * plane->pixel_bytes;
}

/* The most bytes that one window must hold, if it serves so many samples. */
static size_t widest_span(const struct crop_columns *columns, const struct source_plane *plane,
                          size_t taps, size_t samples) {
    size_t widest = 0;
    for (size_t first = 0; first < columns->tap_count; first += samples * taps) {
        size_t last = evfw_min(first + samples * taps, columns->tap_count) - 1;
        size_t span = place_in_row(plane, columns->sources[last]) -
                      place_in_row(plane, columns->sources[first]);
        widest = span > widest ? span : widest;
    }
    return widest + plane->pixel_bytes;
}

/* The fewest that hold every tap. A window for each sample always does. */
static unsigned count_windows(const struct crop_columns *columns, const struct source_plane *plane,
                              unsigned taps, unsigned vectors) {
    unsigned windows = 2 * vectors;
    while (windows < GROUP_SAMPLES && widest_span(columns, plane, taps, GROUP_SAMPLES / windows) >
                                          GROUP_VECTOR_BYTES * vectors / windows)
        windows *= 2;
    return windows;
}

static size_t planned_samples(const struct crop_columns *columns) {
    return evfw_round_up(columns->count, GROUP_RUN * GROUP_SAMPLES);
}

/* Lanes past the last sample repeat it. */
SPECIALISED void plan_lanes(const struct crop_columns *columns, const struct source_plane *source,
                            size_t taps, size_t channels, size_t windows, uint16_t *restrict starts,
                            uint8_t *restrict selects) {
    const struct source_plane plane = *source;
    const size_t vectors = group_vectors(taps, channels), slot_bytes = 4 * vectors;
    const size_t window_bytes = GROUP_VECTOR_BYTES * vectors / windows;
    const size_t served = GROUP_SAMPLES / windows, count = columns->count;
    for (size_t group = 0; group < planned_samples(columns); group += GROUP_SAMPLES) {
        size_t start = 0;
        for (size_t lane = 0; lane < GROUP_SAMPLES; lane++) {
            const uint16_t *sources = columns->sources + evfw_min(group + lane, count - 1) * taps;
            if (!(lane & (served - 1))) {
                start = evfw_min(place_in_row(&plane, sources[0]), plane.row_bytes - window_bytes);
                *starts++ = (uint16_t)start;
            }
            size_t byte = lane % HALF_SAMPLES * slot_bytes, slot = byte % HALF_BYTES;
            uint8_t *select = selects + byte / HALF_BYTES * GROUP_VECTOR_BYTES +
                              lane / HALF_SAMPLES * HALF_BYTES + slot;
            size_t window = slot & -window_bytes;
            memset(select, 0, slot_bytes);
            select += slot_bytes - taps * channels;
            for (size_t tap = 0; tap < taps; tap++)
                for (size_t channel = 0; channel < channels; channel++)
                    select[channel * taps + tap] =
                        (uint8_t)(window + place_in_row(&plane, sources[tap]) - start + channel);
        }
        selects += vectors * GROUP_VECTOR_BYTES;
    }
}

struct group_program groups_plan(const struct crop_columns *columns,
                                 const struct source_plane *plane, unsigned taps,
                                 struct arena *arena) {
    const unsigned channels = plane->pixel_bytes, vectors = (unsigned)group_vectors(taps, channels);
    const unsigned windows = count_windows(columns, plane, taps, vectors);
    const size_t groups = planned_samples(columns) / GROUP_SAMPLES;
    uint16_t *starts = arena_take(arena, groups * windows * sizeof *starts);
    uint8_t *selects = arena_take(arena, groups * vectors * GROUP_VECTOR_BYTES);
    if (taps == 4)
        plan_lanes(columns, plane, 4, channels, windows, starts, selects);
    else if (channels == 1)
        plan_lanes(columns, plane, 2, 1, windows, starts, selects);
    else if (channels == 2)
        plan_lanes(columns, plane, 2, 2, windows, starts, selects);
    else
        plan_lanes(columns, plane, 2, 3, windows, starts, selects);
    return (struct group_program){starts,         selects,  columns->weights,
                                  columns->count, channels, windows};
}
