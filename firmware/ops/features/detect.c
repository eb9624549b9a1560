/* FAST's scores, from minima and maxima of the ring's own levels. */
#include "features/detect.h"

#include "features/levels.h"
#include "operation.h"

enum { RING = 16, HALF_RING = RING / 2 };

/* Unrolled, a ring's arrays stay in registers and its offsets are constants. */
#define UNROLLED _Pragma("GCC unroll 8")

SPECIALISED levels on_ring(const uint8_t *centre, ptrdiff_t pitch, uint32_t position) {
    static const int8_t sine[RING] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};
    return load_levels(centre + sine[(position + RING / 4) % RING] * pitch + sine[position % RING]);
}

/* For an arc that is brighter than its centre, the weaker of two levels is the darker one. */
SPECIALISED levels weaker(bool is_bright, levels a, levels b) {
    return is_bright ? darker(a, b) : brighter(a, b);
}

SPECIALISED levels stronger(bool is_bright, levels a, levels b) {
    return weaker(!is_bright, a, b);
}

/* The weakest level of the best arc. Every arc of nine is a run of eight that starts at an even
 * position, and the pixel before or after it. */
SPECIALISED levels best_arc(bool is_bright, const uint8_t *centre, ptrdiff_t pitch) {
    levels twos[HALF_RING], fours[HALF_RING], best = same_level(is_bright ? 0 : UINT8_MAX);
    UNROLLED
    for (uint32_t i = 0; i < HALF_RING; i++)
        twos[i] =
            weaker(is_bright, on_ring(centre, pitch, 2 * i), on_ring(centre, pitch, 2 * i + 1));
    UNROLLED
    for (uint32_t i = 0; i < HALF_RING; i++)
        fours[i] = weaker(is_bright, twos[i], twos[(i + 1) % HALF_RING]);
    UNROLLED
    for (uint32_t i = 0; i < HALF_RING; i++) {
        const levels run = weaker(is_bright, fours[i], fours[(i + 2) % HALF_RING]);
        const levels ninth = stronger(is_bright, on_ring(centre, pitch, 2 * i + RING - 1),
                                      on_ring(centre, pitch, 2 * i + HALF_RING));
        best = stronger(is_bright, best, weaker(is_bright, run, ninth));
    }
    return best;
}

/* What no arc can beat: it holds a pixel of each opposite pair, and these are two such pairs. */
SPECIALISED levels bound(bool is_bright, const uint8_t *centre, ptrdiff_t pitch, uint32_t first) {
    levels ends[2];
    UNROLLED
    for (uint32_t i = 0; i < 2; i++) {
        const uint32_t position = first + i * RING / 4;
        ends[i] = stronger(is_bright, on_ring(centre, pitch, position),
                           on_ring(centre, pitch, position + HALF_RING));
    }
    return weaker(is_bright, ends[0], ends[1]);
}

SPECIALISED levels contrast(levels centre, levels bright, levels dark) {
    return brighter(excess(bright, centre), excess(centre, dark));
}

/* Whether a lane may hold a corner, by four pixels of its ring or by eight. */
SPECIALISED bool is_promising(const uint8_t *pixels, ptrdiff_t pitch, levels threshold,
                              bool by_eight) {
    levels bright = bound(true, pixels, pitch, 0), dark = bound(false, pixels, pitch, 0);
    if (by_eight) {
        bright = darker(bright, bound(true, pixels, pitch, RING / 8));
        dark = brighter(dark, bound(false, pixels, pitch, RING / 8));
    }
    return lanes_above(contrast(load_levels(pixels), bright, dark), threshold);
}

SPECIALISED corner *append_corners(const uint8_t *pixels, ptrdiff_t pitch, levels threshold,
                                   corner origin, uint32_t seen_lanes, corner *next) {
    const levels scores = contrast(load_levels(pixels), best_arc(true, pixels, pitch),
                                   best_arc(false, pixels, pitch));
    uint8_t score_of[LEVEL_LANES];
    store_levels(score_of, scores);
    lane_set lanes = lanes_above(scores, threshold) & ~(lane_set)0 << seen_lanes * BITS_PER_LANE;
    for (; lanes; lanes &= lanes - 1) {
        const uint32_t lane = first_lane(lanes);
        *next++ = origin + corner_at(lane, 0, score_of[lane]);
    }
    return next;
}

/* Searches as many as LEVEL_LANES vectors: two sieves, then the scores. A sieve collects what
 * passes in a set, since a branch for each vector would be a guess. */
SPECIALISED corner *search_vectors(const uint8_t *pixels, ptrdiff_t pitch, uint32_t count,
                                   levels threshold, corner origin, corner *next) {
    lane_set coarse = 0, fine = 0;
    for (size_t i = 0; i < count; i++)
        coarse |= (lane_set)is_promising(pixels + i * LEVEL_LANES, pitch, threshold, false)
                  << i * BITS_PER_LANE;
    for (; coarse; coarse &= coarse - 1) {
        const size_t i = first_lane(coarse);
        fine |= (lane_set)is_promising(pixels + i * LEVEL_LANES, pitch, threshold, true)
                << i * BITS_PER_LANE;
    }
    for (; fine; fine &= fine - 1) {
        const uint32_t x = first_lane(fine) * LEVEL_LANES;
        next = append_corners(pixels + x, pitch, threshold, origin + x, 0, next);
    }
    return next;
}

uint32_t EVFW_TIERED(detect_row)(const uint8_t *image, uint32_t width, uint32_t y, uint32_t border,
                                 uint8_t threshold, corner *corners) {
    const uint32_t centres = width - 2 * border, vectors = centres / LEVEL_LANES;
    if (LEVEL_LANES > 1 && !vectors)
        return detect_row_scalar(image, width, y, border, threshold, corners);
    const uint8_t *row = image + (size_t)y * width + border;
    const ptrdiff_t pitch = (ptrdiff_t)width;
    const levels least = same_level(threshold);
    const corner origin = corner_at(border, y, BEST_SCORE);
    corner *next = corners;
    for (uint32_t done = 0; done < vectors; done += LEVEL_LANES) {
        const uint32_t x = done * LEVEL_LANES, count = evfw_min(vectors - done, LEVEL_LANES);
        next = search_vectors(row + x, pitch, count, least, origin + x, next);
    }
    /* A last vector ends where the centres do, and overlaps the one before. */
    const uint32_t rest = centres % LEVEL_LANES, last = centres - LEVEL_LANES;
    if (rest && is_promising(row + last, pitch, least, true))
        next = append_corners(row + last, pitch, least, origin + last, LEVEL_LANES - rest, next);
    return (uint32_t)(next - corners);
}
