/* Pixels with fewer channels than a vector has lanes, into and out of the MLA layouts. */
#include "simd/groups.h"
#include "transform/kernels.h"

static bytes16 lanes_below(size_t channels) {
    const bytes16 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (bytes16)(lanes < (uint8_t)channels);
}

static size_t pad_bytes(const uint8_t *from, uint8_t *to, size_t pixels, size_t channels,
                        uint8_t fill) {
    const bytes16 used = lanes_below(channels), padding = ~used & fill;
#pragma GCC unroll 4
    for (size_t i = 0; i < pixels; i++)
        store_bytes16(to + i * GROUP, (load_bytes16(from + i * channels) & used) | padding);
    return pixels;
}

static size_t pad_planes(const uint8_t *from, uint8_t *to, size_t pixels, size_t channels,
                         uint8_t fill) {
    const bytes16 used = lanes_below(channels), padding = ~used & fill;
#pragma GCC unroll 2
    for (size_t i = 0; i < pixels; i++) {
        bytes16 low, high;
        split_planes(load_halves16(from + 2 * i * channels), &low, &high);
        store_bytes16(to + 2 * i * GROUP, (low & used) | padding);
        store_bytes16(to + (2 * i + 1) * GROUP, (high & used) | padding);
    }
    return pixels;
}

/* Each pixel's store runs on into the next pixel's place, which is written later. */
static size_t unpad_bytes(const uint8_t *from, uint8_t *to, size_t pixels, size_t channels,
                          uint8_t fill) {
    (void)fill;
#pragma GCC unroll 4
    for (size_t i = 0; i < pixels; i++)
        store_bytes16(to + i * channels, load_bytes16(from + i * GROUP));
    return pixels;
}

static size_t unpad_planes(const uint8_t *from, uint8_t *to, size_t pixels, size_t channels,
                           uint8_t fill) {
    (void)fill;
#pragma GCC unroll 2
    for (size_t i = 0; i < pixels; i++) {
        const uint8_t *low = from + 2 * i * GROUP;
        store_halves16(to + 2 * i * channels,
                       join_planes(load_bytes16(low), load_bytes16(low + GROUP)));
    }
    return pixels;
}

/* For each byte of a vector of whole pixels, where it comes from. */
#define IN_PIXEL(byte, channels) ((byte) % (2 * (channels)))
#define SPLIT(b, c) (((b) - IN_PIXEL(b, c) + IN_PIXEL(b, c) % (c) * 2 + IN_PIXEL(b, c) / (c)) % 16)
#define JOIN(b, c) (((b) - IN_PIXEL(b, c) + IN_PIXEL(b, c) % 2 * (c) + IN_PIXEL(b, c) / 2) % 16)
#define FOUR(F, b, c) F(b, c), F(b + 1, c), F(b + 2, c), F(b + 3, c)
#define ORDER(F, c) {FOUR(F, 0, c), FOUR(F, 4, c), FOUR(F, 8, c), FOUR(F, 12, c)}
#define ORDERS(F)                                                                                  \
    {ORDER(F, 1), ORDER(F, 2), ORDER(F, 3), ORDER(F, 4),                                           \
     ORDER(F, 5), ORDER(F, 6), ORDER(F, 7), ORDER(F, 8)}

/* Stops while a whole vector is still inside the run: the tile's side has no room to spare. */
static size_t reorder(const uint8_t *from, uint8_t *to, size_t pixels, size_t channels,
                      const bytes16 orders[GROUP / 2]) {
    const size_t pixel_bytes = 2 * channels, bytes = pixels * pixel_bytes;
    if (pixel_bytes > GROUP || bytes < GROUP)
        return 0;
    const bytes16 order = orders[channels - 1];
    const size_t at_once = GROUP / pixel_bytes, step = at_once * pixel_bytes;
    const size_t vectors = (bytes - GROUP) / step + 1;
#pragma GCC unroll 4
    for (size_t i = 0; i < vectors; i++)
        store_bytes16(to + i * step, shuffle_bytes16(load_bytes16(from + i * step), order));
    return vectors * at_once;
}

static size_t split(const uint8_t *from, uint8_t *to, size_t pixels, size_t channels,
                    uint8_t fill) {
    (void)fill;
    static const bytes16 orders[] = ORDERS(SPLIT);
    return reorder(from, to, pixels, channels, orders);
}

static size_t join(const uint8_t *from, uint8_t *to, size_t pixels, size_t channels, uint8_t fill) {
    (void)fill;
    static const bytes16 orders[] = ORDERS(JOIN);
    return reorder(from, to, pixels, channels, orders);
}

const struct narrow_kernels EVFW_TIERED(narrow_kernels) = {
    {pad_bytes, pad_planes}, {unpad_bytes, unpad_planes}, split, join};
