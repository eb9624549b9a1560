/* Pixels with fewer channels than a vector has lanes, into and out of the MLA layouts. */
#include "common/simd/simd.h"
#include "transforms.h"

/* Calls `move` for each pixel, and prefetches the tile's side from `ahead` on. */
SPECIALISED void each_pixel(void move(const uint8_t *, uint8_t *, u8x16, u8x16), struct grid from,
                            struct grid to, struct extent n, uint8_t fill, uintptr_t ahead,
                            size_t tile_pixel_bytes) {
    const u8x16 used = (u8x16)(LANE_NUMBERS < (uint8_t)n.channels), padding = ~used & fill;
    const size_t line = CACHE_LINE / tile_pixel_bytes;
    for (size_t row = 0; row < n.rows; row++) {
        size_t pixel = 0;
        for (; pixel + line <= n.pixels; pixel += line) {
            prefetch(ahead + (row * n.pixels + pixel) * tile_pixel_bytes);
            for (size_t i = pixel; i < pixel + line; i++)
                move(grid_at(&from, row, i, 0), grid_at(&to, row, i, 0), used, padding);
        }
        for (; pixel < n.pixels; pixel++)
            move(grid_at(&from, row, pixel, 0), grid_at(&to, row, pixel, 0), used, padding);
    }
}

static inline void pad_byte_pixel(const uint8_t *from, uint8_t *to, u8x16 used, u8x16 padding) {
    store_u8x16(to, (load_u8x16(from) & used) | padding);
}

static inline void pad_plane_pixel(const uint8_t *from, uint8_t *to, u8x16 used, u8x16 padding) {
    u8x16 low, high;
    split_u16x16(load_u16x16(from), &low, &high);
    store_u8x16(to, (low & used) | padding);
    store_u8x16(to + GROUP, (high & used) | padding);
}

/* These store on into the next pixel's place, which is written later. */
static inline void unpad_word_pixel(const uint8_t *from, uint8_t *to, u8x16 used, u8x16 padding) {
    (void)used, (void)padding;
    memcpy(to, from, sizeof(uint32_t));
}

static inline void unpad_byte_pixel(const uint8_t *from, uint8_t *to, u8x16 used, u8x16 padding) {
    (void)used, (void)padding;
    store_u8x16(to, load_u8x16(from));
}

static inline void unpad_plane_pixel(const uint8_t *from, uint8_t *to, u8x16 used, u8x16 padding) {
    (void)used, (void)padding;
    store_u16x16(to, join_u16x16(load_u8x16(from), load_u8x16(from + GROUP)));
}

static void pad_bytes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                      struct lookahead ahead) {
    to.pixel_step = GROUP; /* which it is, but now the compiler knows */
    each_pixel(pad_byte_pixel, from, to, n, fill, (uintptr_t)to.memory + ahead.output, GROUP);
}

static void pad_planes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                       struct lookahead ahead) {
    each_pixel(pad_plane_pixel, from, to, n, fill, (uintptr_t)to.memory + ahead.output, 2 * GROUP);
}

static void unpad_bytes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                        struct lookahead ahead) {
    from.pixel_step = GROUP;
    const uintptr_t next = (uintptr_t)from.memory + ahead.input;
    if (n.channels <= sizeof(uint32_t)) /* a narrow store seldom straddles a boundary */
        each_pixel(unpad_word_pixel, from, to, n, fill, next, GROUP);
    else
        each_pixel(unpad_byte_pixel, from, to, n, fill, next, GROUP);
}

static void unpad_planes(struct grid from, struct grid to, struct extent n, uint8_t fill,
                         struct lookahead ahead) {
    each_pixel(unpad_plane_pixel, from, to, n, fill, (uintptr_t)from.memory + ahead.input,
               2 * GROUP);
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

typedef uint64_t u64x2 __attribute__((vector_size(GROUP)));

SPECIALISED void reorder_rows(struct grid from, struct grid to, struct extent n, u8x16 order,
                              size_t step, struct lookahead ahead) {
    enum { TOGETHER = 5 }; /* steps, which fill about a cache line */
    const size_t last = 2 * n.channels * n.pixels - GROUP;
    /* Neither side has room to spare, so the last pixels go in two halves that end with the row. */
    const uint8_t partial = GROUP - step;
    const u8x16 skipped = (u8x16)(LANE_NUMBERS >= GROUP / 2) & partial;
    const u8x16 last_order = shuffle_u8x16(order, LANE_NUMBERS - skipped) + partial;
    for (size_t row = 0; row < n.rows; row++) {
        const uint8_t *source = grid_at(&from, row, 0, 0);
        uint8_t *destination = grid_at(&to, row, 0, 0);
        size_t at = 0;
        for (; at + (TOGETHER - 1) * step <= last; at += TOGETHER * step) {
            prefetch((uintptr_t)source + ahead.input + at);
            prefetch((uintptr_t)destination + ahead.output + at);
            for (size_t i = 0; i < TOGETHER; i++)
                store_u8x16(destination + at + i * step,
                            shuffle_u8x16(load_u8x16(source + at + i * step), order));
        }
        for (; at <= last; at += step)
            store_u8x16(destination + at, shuffle_u8x16(load_u8x16(source + at), order));
        const u64x2 tail = (u64x2)shuffle_u8x16(load_u8x16(source + last), last_order);
        memcpy(destination + last + partial, &(uint64_t){tail[0]}, GROUP / 2);
        memcpy(destination + last + GROUP / 2, &(uint64_t){tail[1]}, GROUP / 2);
    }
}

static void reorder(struct grid from, struct grid to, struct extent n, u8x16 order,
                    struct lookahead ahead) {
    if (n.channels == 3) /* images are worth a copy of the loop with a constant step */
        reorder_rows(from, to, n, order, 12, ahead);
    else
        reorder_rows(from, to, n, order, GROUP - GROUP % (2 * n.channels), ahead);
}

static void split(struct grid from, struct grid to, struct extent n, uint8_t fill,
                  struct lookahead ahead) {
    (void)fill;
    static const u8x16 orders[] = ORDERS(SPLIT);
    reorder(from, to, n, orders[n.channels - 1], ahead);
}

static void join(struct grid from, struct grid to, struct extent n, uint8_t fill,
                 struct lookahead ahead) {
    (void)fill;
    static const u8x16 orders[] = ORDERS(JOIN);
    reorder(from, to, n, orders[n.channels - 1], ahead);
}

const struct narrow_kernels EVFW_TIERED(narrow_kernels) = {
    {pad_bytes, pad_planes}, {unpad_bytes, unpad_planes}, split, join};
