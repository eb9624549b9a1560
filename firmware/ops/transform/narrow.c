/* Pixels with fewer channels than a vector has lanes, into and out of the MLA layouts. */
#include "simd/groups.h"
#include "transform/kernels.h"

static bytes16 lanes_below(size_t channels) {
    const bytes16 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (bytes16)(lanes < (uint8_t)channels);
}

static void pad_bytes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                      struct sweeps sweeps) {
    (void)sweeps;
    const bytes16 used = lanes_below(n.channels), padding = ~used & fill;
    for (size_t row = 0; row < n.rows; row++) {
        const uint8_t *source = grid_at(&from, row, 0, 0);
        uint8_t *destination = grid_at(&to, row, 0, 0);
#pragma GCC unroll 4
        for (size_t i = 0; i < n.pixels; i++)
            store_bytes16(destination + i * GROUP,
                          (load_bytes16(source + i * n.channels) & used) | padding);
    }
}

static void pad_planes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                       struct sweeps sweeps) {
    (void)sweeps;
    const bytes16 used = lanes_below(n.channels), padding = ~used & fill;
    for (size_t row = 0; row < n.rows; row++)
        for (size_t i = 0; i < n.pixels; i++) {
            bytes16 low, high;
            split_planes(load_halves16(grid_at(&from, row, i, 0)), &low, &high);
            store_bytes16(grid_at(&to, row, i, 0), (low & used) | padding);
            store_bytes16(grid_at(&to, row, i, 0) + GROUP, (high & used) | padding);
        }
}

/* Each pixel's store runs on into the next pixel's place, which is written later. */
static void unpad_bytes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                        struct sweeps sweeps) {
    (void)fill, (void)sweeps;
    for (size_t row = 0; row < n.rows; row++) {
        const uint8_t *source = grid_at(&from, row, 0, 0);
        uint8_t *destination = grid_at(&to, row, 0, 0);
#pragma GCC unroll 4
        for (size_t i = 0; i < n.pixels; i++)
            store_bytes16(destination + i * n.channels, load_bytes16(source + i * GROUP));
    }
}

static void unpad_planes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                         struct sweeps sweeps) {
    (void)fill, (void)sweeps;
    for (size_t row = 0; row < n.rows; row++)
        for (size_t i = 0; i < n.pixels; i++) {
            const uint8_t *low = grid_at(&from, row, i, 0);
            store_halves16(grid_at(&to, row, i, 0),
                           join_planes(load_bytes16(low), load_bytes16(low + GROUP)));
        }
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

static inline void reorder_rows(struct grid from, struct grid to, struct extent n, bytes16 order,
                                size_t step, struct sweeps sweeps) {
    const size_t last = 2 * n.channels * n.pixels - GROUP, vectors = last / step + 1;
    const uint8_t partial = GROUP - step;
    const bytes16 last_order = (order + partial) % GROUP;
    for (size_t row = 0; row < n.rows; row++) {
        const uint8_t *source = grid_at(&from, row, 0, 0);
        uint8_t *destination = grid_at(&to, row, 0, 0);
        sweep_rows(&sweeps);
#pragma GCC unroll 4
        for (size_t i = 0; i < vectors; i++)
            store_bytes16(destination + i * step,
                          shuffle_bytes16(load_bytes16(source + i * step), order));

        /* Neither side has room to spare, so the last pixels go in stores that end with the row. */
        uint8_t tail[GROUP];
        store_bytes16(tail, shuffle_bytes16(load_bytes16(source + last), last_order));
        memcpy(destination + last + partial, tail, GROUP / 2);
        memcpy(destination + last + GROUP / 2, tail + step - GROUP / 2, GROUP / 2);
    }
}

static void reorder(struct grid from, struct grid to, struct extent n, bytes16 order,
                    struct sweeps sweeps) {
    if (n.channels == 3) /* images are worth a copy of the loop with a constant step */
        reorder_rows(from, to, n, order, 12, sweeps);
    else
        reorder_rows(from, to, n, order, GROUP - GROUP % (2 * n.channels), sweeps);
}

static void split(struct grid from, struct grid to, struct extent n, uint8_t fill,
                  struct sweeps sweeps) {
    (void)fill;
    static const bytes16 orders[] = ORDERS(SPLIT);
    reorder(from, to, n, orders[n.channels - 1], sweeps);
}

static void join(struct grid from, struct grid to, struct extent n, uint8_t fill,
                 struct sweeps sweeps) {
    (void)fill;
    static const bytes16 orders[] = ORDERS(JOIN);
    reorder(from, to, n, orders[n.channels - 1], sweeps);
}

const struct narrow_kernels EVFW_TIERED(narrow_kernels) = {
    {pad_bytes, pad_planes}, {unpad_bytes, unpad_planes}, split, join};
