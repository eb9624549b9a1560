#include "tally.h"

enum {
    COPIES = 4,             /* so that a run of one value does not wait on one counter */
    MAX_COPIED_BINS = 2048, /* beyond this, the copies would leave the first-level cache */
};

struct tally tally_open(enum evfw_isa isa, const struct binning *binning, uint32_t *counts,
                        struct arena *arena) {
    static locate_fn *const tiers[EVFW_ISA_COUNT] = EVFW_TIER_TABLE(value_histogram_locate);
    const size_t bins = binning->bins;
    struct tally tally = {.locate = tiers[isa], .binning = binning, .counts = counts};
    tally.found = arena_take(arena, LOCATE_ROWS * sizeof *tally.found);
    if (bins > VALUE_HISTOGRAM_MAX_LOCAL_BINS) {
        memset(counts, 0, bins * sizeof *counts);
        return tally;
    }
    tally.pitch = bins <= MAX_COPIED_BINS ? bins + 1 : 0;
    const size_t size = ((COPIES - 1) * tally.pitch + bins + 1) * sizeof *tally.local;
    tally.local = memset(arena_take(arena, size), 0, size);
    return tally;
}

static void count_locally(const struct tally *tally, size_t count) {
    const uint32_t *found = tally->found;
    uint32_t *a = tally->local, *b = a + tally->pitch, *c = b + tally->pitch, *d = c + tally->pitch;
    size_t row = 0;
#pragma GCC unroll 2
    for (; row + COPIES <= count; row += COPIES) {
        const size_t w = found[row], x = found[row + 1], y = found[row + 2], z = found[row + 3];
        a[w]++, b[x]++, c[y]++, d[z]++;
    }
    for (; row < count; row++)
        a[found[row]]++;
}

static void count_in_place(const struct tally *tally, size_t count) {
    for (size_t row = 0; row < count; row++)
        if (tally->found[row] < tally->binning->bins)
            tally->counts[tally->found[row]]++;
}

void tally_add(const struct tally *tally, const uint32_t *values, const uint32_t *mask,
               size_t count) {
    for (size_t row = 0; row < count; row += LOCATE_ROWS) {
        const size_t rows = evfw_min(count - row, LOCATE_ROWS);
        tally->locate(tally->binning, values + row, mask ? mask + row : NULL, rows, tally->found);
        if (tally->local)
            count_locally(tally, rows);
        else
            count_in_place(tally, rows);
    }
}

void tally_close(const struct tally *tally) {
    if (!tally->local)
        return;
    const size_t copies = tally->pitch ? COPIES : 1;
    for (size_t bin = 0; bin < tally->binning->bins; bin++) {
        uint32_t total = 0;
        for (size_t copy = 0; copy < copies; copy++)
            total += tally->local[copy * tally->pitch + bin];
        tally->counts[bin] = total;
    }
}
