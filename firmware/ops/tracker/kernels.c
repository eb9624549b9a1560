/* The pyramid's filter, and this tier's table. */
#include "tracker.h"

#if defined(EVFW_HAS_VECTORS)
#include "window_vector.h"
#else
#include "window_scalar.h"
#endif

static inline uint16_t binomial(uint16_t a, uint16_t b, uint16_t c) {
    return a + 2 * b + c;
}

static uint16_t binomial_at_edge(const uint8_t *row, size_t last, size_t x) {
    return binomial(row[x < 1 ? 0 : x - 1], row[x], row[evfw_min(x + 1, last)]);
}

/* Sum i is of pixels 2i..2i+2. */
static void binomials(const uint8_t *restrict pixels, size_t count, uint16_t *restrict sums) {
#if defined(EVFW_HAS_VECTORS)
    if (count >= I16_LANES) {
        const size_t last = count - I16_LANES;
        for (size_t i = 0; i < last; i += I16_LANES)
            store_i16(sums + i, load_binomials_i16(pixels + 2 * i));
        store_i16(sums + last, load_binomials_i16(pixels + 2 * last));
        return;
    }
#endif
    for (size_t i = 0; i < count; i++, pixels += 2)
        sums[i] = binomial(pixels[0], pixels[1], pixels[2]);
}

static void halve_across(const uint8_t *row, size_t width, uint16_t *sums) {
    const size_t last = width - 1, last_sum = last / 2;
    sums[0] = binomial_at_edge(row, last, 0);
    if (last_sum > 1)
        binomials(row + 1, last_sum - 1, sums + 1);
    sums[last_sum] = binomial_at_edge(row, last, 2 * last_sum);
}

/* Compilers vectorise this well, as nothing exceeds 16 bits. */
static void halve_down(const uint16_t *const sums[3], size_t width, uint8_t *restrict row) {
    const uint16_t *a = sums[0], *b = sums[1], *c = sums[2];
    for (size_t x = 0; x < width; x++)
        row[x] = (uint16_t)(binomial(a[x], b[x], c[x]) + 8) >> 4;
}

const struct tracker_kernels EVFW_TIERED(tracker_kernels) = {halve_across, halve_down, sample,
                                                             describe, project};
