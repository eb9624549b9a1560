/* One loop over a block, compiled for each pair of formats. */
#include "transforms.h"

enum {
    BFLOAT16_NAN = 0x7FC0,
    SATURATED = 256, /* whatever the zero point */
    SHORT_RUN = 64,
    WIDE_COPY = 32,
    LEAST_BYTES_FOR_MEMCPY = 512,
};

SPECIALISED bool is_bfloat16(enum stored_as format) {
    return format == AS_BFLOAT16 || format == AS_PLANES;
}

#if defined(EVFW_HAS_VECTORS)
#include "convert_vector.h"
extern const struct narrow_kernels EVFW_TIERED(narrow_kernels);
#define NARROW_KERNELS &EVFW_TIERED(narrow_kernels)
#else
#include "convert_scalar.h"
#define NARROW_KERNELS NULL
#endif

SPECIALISED void copy_wide(uint8_t *destination, const uint8_t *source) {
    uint8_t __attribute__((vector_size(WIDE_COPY))) bytes; /* memcpy alone would go in halves */
    memcpy(&bytes, source, sizeof bytes);
    memcpy(destination, &bytes, sizeof bytes);
}

/* In each of these loops the last step overlaps the one before it, so that there is no tail. */
SPECIALISED void copy_runs(struct grid in, struct grid out, size_t pixels, size_t bytes) {
    const size_t last = bytes - WIDE_COPY;
    for (size_t pixel = 0; pixel < pixels; pixel++) {
        const uint8_t *source = grid_at(&in, 0, pixel, 0);
        uint8_t *destination = grid_at(&out, 0, pixel, 0);
        if (bytes >= LEAST_BYTES_FOR_MEMCPY) {
            memcpy(destination, source, bytes);
            continue;
        }
        for (size_t i = 0; i < last; i += WIDE_COPY)
            copy_wide(destination + i, source + i);
        copy_wide(destination + last, source + last);
    }
}

SPECIALISED void convert_at(enum stored_as from, struct grid in, enum stored_as to, struct grid out,
                            size_t pixel, size_t channel, struct coefficients k) {
    convert_group(from, in.memory + pixel * in.pixel_step + channel * stored_step(from), in.plane,
                  to, out.memory + pixel * out.pixel_step + channel * stored_step(to), out.plane,
                  k);
}

SPECIALISED void convert_row(enum stored_as from, struct grid in, enum stored_as to,
                             struct grid out, size_t pixels, size_t channels, struct coefficients k,
                             uintptr_t float32_ahead) {
    const size_t last = channels - GROUP;
    if (from == to && channels * stored_step(from) >= 2 * WIDE_COPY) {
        copy_runs(in, out, pixels, channels * stored_step(from));
    } else if (GROUP > 1 && channels <= SHORT_RUN &&
               channels < pixels * GROUP) { /* the longer loop goes inside */
        for (size_t channel = 0; channel < channels; channel += GROUP)
#pragma GCC unroll 2
            for (size_t pixel = 0; pixel < pixels; pixel++) {
                if (from == AS_FLOAT32 || to == AS_FLOAT32) /* a group of them is a cache line */
                    prefetch(
                        (uintptr_t)grid_at(from == AS_FLOAT32 ? &in : &out, 0, pixel, channel) +
                        float32_ahead);
                convert_at(from, in, to, out, pixel, evfw_min(channel, last), k);
            }
    } else {
        for (size_t pixel = 0; pixel < pixels; pixel++) {
            for (size_t channel = 0; channel < last; channel += GROUP)
                convert_at(from, in, to, out, pixel, channel, k);
            convert_at(from, in, to, out, pixel, last, k);
        }
    }
}

SPECIALISED struct grid row_of(struct grid grid, size_t row) {
    grid.memory += row * grid.row_step;
    return grid;
}

SPECIALISED void convert_block(enum stored_as from, struct grid in, enum stored_as to,
                               struct grid out, struct extent n, struct coefficients k,
                               struct prefetchers prefetchers) {
    const uintptr_t float32_ahead = from == AS_FLOAT32
                                        ? prefetch_distance(&prefetchers.input, in.memory)
                                        : prefetch_distance(&prefetchers.output, out.memory);
    for (size_t row = 0; row < n.rows; row++) {
        prefetch_rows(&prefetchers);
        convert_row(from, row_of(in, row), to, row_of(out, row), n.pixels, n.channels, k,
                    float32_ahead);
    }
}

SPECIALISED void convert_rounding(enum stored_as from, struct grid in, enum stored_as to,
                                  struct grid out, struct extent extent, struct coefficients k,
                                  struct prefetchers prefetchers) {
    /* The other roundings are rare, and share a copy of the loop that tests for each. */
    if (to == AS_INT8 && from != AS_INT8 && k.rounding != ROUND_NEAREST_EVEN) {
        convert_block(from, in, to, out, extent, k, prefetchers);
    } else {
        k.rounding = ROUND_NEAREST_EVEN;
        convert_block(from, in, to, out, extent, k, prefetchers);
    }
}

/* clang-format off */
#define CONVERSIONS(X)                                                                             \
    X(INT8, INT8) X(INT8, BFLOAT16) X(INT8, FLOAT32)                                               \
    X(BFLOAT16, INT8) X(BFLOAT16, BFLOAT16) X(BFLOAT16, PLANES) X(BFLOAT16, FLOAT32)               \
    X(PLANES, BFLOAT16) X(PLANES, FLOAT32)                                                         \
    X(FLOAT16, INT8) X(FLOAT16, BFLOAT16) X(FLOAT16, PLANES)                                       \
    X(FLOAT32, INT8) X(FLOAT32, BFLOAT16) X(FLOAT32, PLANES)
/* clang-format on */

#define DEFINE(FROM, TO)                                                                           \
    static void FROM##_to_##TO(const struct grid *in, const struct grid *out,                      \
                               const struct extent *extent, const struct coefficients *k,          \
                               const struct prefetchers *prefetchers) {                            \
        convert_rounding(AS_##FROM, *in, AS_##TO, *out, *extent, *k, *prefetchers);                \
    }
#define LIST(FROM, TO) [AS_##FROM][AS_##TO] = FROM##_to_##TO,

CONVERSIONS(DEFINE)

const struct transform_kernels EVFW_TIERED(transform_kernels) = {
    {CONVERSIONS(LIST)}, NARROW_KERNELS, GROUP};
