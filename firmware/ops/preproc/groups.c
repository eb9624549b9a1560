#include "groups.h"

enum { HALF_BYTES = 16, HALF_SAMPLES = NARROW_GROUP / 2, WIDE_WINDOW = 128 };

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

static inline size_t window_bytes(size_t lanes, size_t vectors, size_t windows) {
    return lanes == WIDE_GROUP ? WIDE_WINDOW : 4 * lanes * vectors / windows;
}

/* The fewest that hold every tap, or zero if there are none. */
static unsigned count_windows(const struct crop_columns *columns, const struct source_plane *plane,
                              size_t lanes, size_t taps) {
    const size_t vectors = group_vectors(taps, plane->pixel_bytes);
    for (size_t windows = fewest_windows(lanes, taps, plane->pixel_bytes); windows <= MOST_WINDOWS;
         windows *= 2) {
        const size_t bytes = window_bytes(lanes, vectors, windows);
        if (bytes <= plane->row_bytes &&
            widest_span(columns, plane, taps, lanes / windows) <= bytes)
            return (unsigned)windows;
    }
    return 0;
}

/* Where a group's shuffles say what goes to one byte of a lane's slot. */
static inline size_t select_of(size_t lanes, size_t vectors, size_t lane, size_t byte) {
    if (lanes == WIDE_GROUP)
        return 4 * (byte / 4 * WIDE_GROUP + lane) + byte % 4;
    const size_t slot = lane % HALF_SAMPLES * 4 * vectors;
    return (slot / HALF_BYTES * 2 + lane / HALF_SAMPLES) * HALF_BYTES + slot % HALF_BYTES + byte;
}

/* A kernel may load two groups more than it makes. */
static size_t planned_samples(const struct crop_columns *columns, size_t lanes) {
    return evfw_round_up(columns->count + 2 * lanes, GROUP_RUN);
}

/* Lanes past the last sample repeat it. */
SPECIALISED void plan_lanes(const struct crop_columns *columns, const struct source_plane *source,
                            size_t lanes, size_t taps, size_t channels, size_t windows,
                            uint16_t *restrict starts, uint8_t *restrict selects) {
    const struct source_plane plane = *source;
    const size_t vectors = group_vectors(taps, channels), unused = 4 * vectors - taps * channels;
    const size_t bytes = window_bytes(lanes, vectors, windows);
    const size_t served = lanes / windows, count = columns->count;
    for (size_t group = 0; group < planned_samples(columns, lanes); group += lanes) {
        size_t start = 0;
        for (size_t lane = 0; lane < lanes; lane++) {
            const uint16_t *sources = columns->sources + evfw_min(group + lane, count - 1) * taps;
            if (!(lane & (served - 1))) {
                start = evfw_min(place_in_row(&plane, sources[0]), plane.row_bytes - bytes);
                *starts++ = (uint16_t)start;
            }
            const size_t window =
                lanes == WIDE_GROUP ? 0 : (lane * 4 * vectors % HALF_BYTES) & -bytes;
            for (size_t tap = 0; tap < taps; tap++)
                for (size_t channel = 0; channel < channels; channel++)
                    selects[select_of(lanes, vectors, lane, unused + channel * taps + tap)] =
                        (uint8_t)(window + place_in_row(&plane, sources[tap]) - start + channel);
        }
        selects += 4 * lanes * vectors;
    }
}

SPECIALISED struct group_program plan(const struct crop_columns *columns,
                                      const struct source_plane *plane, size_t lanes, size_t taps,
                                      struct arena *arena) {
    const unsigned channels = plane->pixel_bytes,
                   windows = count_windows(columns, plane, lanes, taps);
    if (!windows)
        return (struct group_program){0};
    const size_t samples = planned_samples(columns, lanes);
    const size_t select_bytes = samples * 4 * group_vectors(taps, channels);
    uint16_t *starts = arena_take(arena, samples / lanes * windows * sizeof *starts);
    uint8_t *selects = memset(arena_take(arena, select_bytes), 0, select_bytes);
    if (taps == 4)
        plan_lanes(columns, plane, lanes, 4, channels, windows, starts, selects);
    else if (channels == 1)
        plan_lanes(columns, plane, lanes, 2, 1, windows, starts, selects);
    else if (channels == 2)
        plan_lanes(columns, plane, lanes, 2, 2, windows, starts, selects);
    else
        plan_lanes(columns, plane, lanes, 2, 3, windows, starts, selects);
    return (struct group_program){starts,         selects,  columns->weights,
                                  columns->count, channels, windows};
}

struct group_program groups_plan(const struct crop_columns *columns,
                                 const struct source_plane *plane, unsigned lanes,
                                 struct arena *arena) {
    const size_t taps = columns->tap_count / columns->count;
    if (lanes == WIDE_GROUP)
        return plan(columns, plane, WIDE_GROUP, taps, arena);
    return plan(columns, plane, NARROW_GROUP, taps, arena);
}
