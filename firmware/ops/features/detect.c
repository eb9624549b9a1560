/* FAST's scores and their suppression, from minima and maxima alone. */
#include "corners.h"

#include "common/simd/simd.h"

enum { RING = 16, HALF_RING = RING / 2, RADIUS = FEATURES_FAST_BORDER };

/* Unrolled, a ring's arrays stay in registers and its offsets are constants. */
#define UNROLLED _Pragma("GCC unroll 8")

SPECIALISED u8v on_ring(const uint8_t *centre, ptrdiff_t pitch, uint32_t position) {
    static const int8_t sine[RING] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};
    return load_u8(centre + sine[(position + RING / 4) % RING] * pitch + sine[position % RING]);
}

/* For an arc that is brighter than its centre, the weaker of two levels is the darker one. */
SPECIALISED u8v weaker(bool is_bright, u8v a, u8v b) {
    return is_bright ? min_u8(a, b) : max_u8(a, b);
}

SPECIALISED u8v stronger(bool is_bright, u8v a, u8v b) {
    return weaker(!is_bright, a, b);
}

/* The weakest level of the best arc. Every arc of nine is a run of eight that starts at an even
 * position, and the pixel before or after it. */
SPECIALISED u8v best_arc(bool is_bright, const uint8_t *centre, ptrdiff_t pitch) {
    u8v twos[HALF_RING], fours[HALF_RING], best = splat_u8(is_bright ? 0 : UINT8_MAX);
    UNROLLED
    for (uint32_t i = 0; i < HALF_RING; i++)
        twos[i] =
            weaker(is_bright, on_ring(centre, pitch, 2 * i), on_ring(centre, pitch, 2 * i + 1));
    UNROLLED
    for (uint32_t i = 0; i < HALF_RING; i++)
        fours[i] = weaker(is_bright, twos[i], twos[(i + 1) % HALF_RING]);
    UNROLLED
    for (uint32_t i = 0; i < HALF_RING; i++) {
        const u8v run = weaker(is_bright, fours[i], fours[(i + 2) % HALF_RING]);
        const u8v ninth = stronger(is_bright, on_ring(centre, pitch, 2 * i + RING - 1),
                                   on_ring(centre, pitch, 2 * i + HALF_RING));
        best = stronger(is_bright, best, weaker(is_bright, run, ninth));
    }
    return best;
}

/* What no arc can beat: it holds a pixel of each opposite pair, and these are two such pairs. */
SPECIALISED u8v bound(bool is_bright, const uint8_t *centre, ptrdiff_t pitch, uint32_t first) {
    u8v ends[2];
    UNROLLED
    for (uint32_t i = 0; i < 2; i++) {
        const uint32_t position = first + i * RING / 4;
        ends[i] = stronger(is_bright, on_ring(centre, pitch, position),
                           on_ring(centre, pitch, position + HALF_RING));
    }
    return weaker(is_bright, ends[0], ends[1]);
}

SPECIALISED u8v contrast(u8v centre, u8v bright, u8v dark) {
    return max_u8(subtract_saturating_u8(bright, centre), subtract_saturating_u8(centre, dark));
}

/* Whether a lane may hold a candidate, by four pixels of its ring or by eight. */
SPECIALISED bool is_promising(const uint8_t *pixels, ptrdiff_t pitch, u8v threshold,
                              bool by_eight) {
    u8v bright = bound(true, pixels, pitch, 0), dark = bound(false, pixels, pitch, 0);
    if (by_eight) {
        bright = min_u8(bright, bound(true, pixels, pitch, RING / 8));
        dark = max_u8(dark, bound(false, pixels, pitch, RING / 8));
    }
    return above_u8(contrast(load_u8(pixels), bright, dark), threshold);
}

/* One row's scores, by x. Those of pixels that are no candidates are only known not to exceed the
 * threshold, which is enough: they suppress nothing. So only the listed vectors need clearing. */
struct scored_row {
    uint8_t *scores;
    uint16_t *starts; /* of the vectors that hold a candidate, from left to right */
    uint32_t count;
};

static struct scored_row empty_row(uint32_t width, struct arena *arena) {
    const size_t size = width + U8_LANES;
    uint8_t *scores = memset(arena_take(arena, size), 0, size);
    return (struct scored_row){scores, arena_take(arena, width * sizeof(uint16_t)), 0};
}

SPECIALISED void clear_row(struct scored_row *row) {
    for (; row->count; row->count--)
        store_u8(row->scores + row->starts[row->count - 1], splat_u8(0));
}

/* Returns whether a lane is a candidate. */
SPECIALISED bool store_scores(const uint8_t *pixels, ptrdiff_t pitch, u8v threshold, uint8_t *to) {
    const u8v scores =
        contrast(load_u8(pixels), best_arc(true, pixels, pitch), best_arc(false, pixels, pitch));
    store_u8(to, scores);
    return above_u8(scores, threshold);
}

/* Which of as many as U8_LANES vectors pass two sieves. A sieve collects what passes in a set,
 * since a branch for each vector would be a guess. */
SPECIALISED lane_set sieve(const uint8_t *pixels, ptrdiff_t pitch, uint32_t count, u8v threshold) {
    lane_set coarse = 0, fine = 0;
    for (size_t i = 0; i < count; i++)
        coarse |= (lane_set)is_promising(pixels + i * U8_LANES, pitch, threshold, false)
                  << i * BITS_PER_LANE;
    for (; coarse; coarse &= coarse - 1) {
        const size_t i = first_lane(coarse);
        fine |= (lane_set)is_promising(pixels + i * U8_LANES, pitch, threshold, true)
                << i * BITS_PER_LANE;
    }
    return fine;
}

/* Fills a cleared row with the scores of row `y`, leaving out `margin` pixels at either end. */
static uint32_t score_row(const struct band *band, uint32_t y, uint32_t margin, uint8_t *scores,
                          uint16_t *starts) {
    const uint8_t *pixels = band->image + (size_t)y * band->width;
    const ptrdiff_t pitch = (ptrdiff_t)band->width;
    const u8v threshold = splat_u8(band->threshold);
    const uint32_t end = band->width - margin, tail = end - (end - margin) % U8_LANES;
    uint32_t count = 0;
    for (uint32_t left = margin; left < tail; left += U8_LANES * U8_LANES) {
        const uint32_t vectors = evfw_min((tail - left) / U8_LANES, U8_LANES);
        for (lane_set set = sieve(pixels + left, pitch, vectors, threshold); set; set &= set - 1) {
            const uint32_t x = left + first_lane(set) * U8_LANES;
            starts[count] = (uint16_t)x;
            count += store_scores(pixels + x, pitch, threshold, scores + x);
        }
    }
    /* The tail is scored in a vector that ends with it, and listed as one that starts with it. */
    const uint32_t last = end - U8_LANES;
    if (tail < end && is_promising(pixels + last, pitch, threshold, true)) {
        starts[count] = (uint16_t)tail;
        count += store_scores(pixels + last, pitch, threshold, scores + last);
    }
    return count;
}

SPECIALISED u8v best_of_three(const uint8_t *scores) {
    return max_u8(load_u8(scores), max_u8(load_u8(scores - 1), load_u8(scores + 1)));
}

/* Lists the candidates of row `y` that no neighbour beats, and returns how many there are. */
static uint32_t list_corners(const struct band *band, uint32_t y, const uint8_t *above,
                             const struct scored_row row, const uint8_t *below, corner *corners) {
    const u8v threshold = splat_u8(band->threshold);
    /* Few vectors hold more corners than this, so the loop over them ends predictably. */
    enum { AT_ONCE = (U8_LANES + 7) / 8 };
    const lane_set last_lane = (lane_set)1 << (U8_LANES - 1) * BITS_PER_LANE;
    const uint32_t border = band->border, centres = band->width - 2 * border;
    uint32_t count = 0;
    for (uint32_t i = 0; i < row.count; i++) {
        const uint32_t start = row.starts[i];
        const u8v own = load_u8(row.scores + start);
        const u8v best = max_u8(best_of_three(row.scores + start),
                                max_u8(best_of_three(above + start), best_of_three(below + start)));
        lane_set lanes = above_u8(own, threshold) & ~above_u8(best, own);
        while (lanes) {
            UNROLLED
            for (uint32_t step = 0; step < AT_ONCE; step++, lanes &= lanes - 1) {
                const uint32_t x = start + first_lane(lanes | last_lane);
                corners[count] = corner_at(x, y, row.scores[x]); /* it stays if it is counted */
                count += (lanes != 0) & (x - border < centres);
            }
        }
    }
    return count;
}

void EVFW_TIERED(detect_band)(const struct band *band, struct selection *selection,
                              struct arena arena) {
    const uint32_t margin = band->border > RADIUS ? band->border - 1 : RADIUS;
    if (U8_LANES > 1 && band->width - 2 * margin < U8_LANES) {
        detect_band_scalar(band, selection, arena);
        return;
    }
    corner *corners = arena_take(&arena, band->width * sizeof *corners);
    struct scored_row above = empty_row(band->width, &arena);
    struct scored_row middle = empty_row(band->width, &arena);
    struct scored_row below = empty_row(band->width, &arena);
    /* Scoring runs a row ahead of `y`, and starts with the row above the band. */
    for (uint32_t y = band->top - 2; y < band->end && selection_wants_row(selection, y); y++) {
        const struct scored_row oldest = above;
        above = middle, middle = below, below = oldest;
        clear_row(&below);
        if (y + 1 >= RADIUS && y + 1 < band->height - RADIUS)
            below.count = score_row(band, y + 1, margin, below.scores, below.starts);
        if (y >= band->top)
            selection_offer(selection, corners,
                            list_corners(band, y, above.scores, middle, below.scores, corners));
    }
}
