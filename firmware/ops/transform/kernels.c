/* One loop over a block, compiled for each pair of formats. */
#include "transform/kernels.h"

#include <string.h>

/* Formats and roundings are constants in every caller, so their branches vanish. */
#define SPECIALISED static inline __attribute__((always_inline))

enum {
    BFLOAT16_NAN = 0x7FC0,
    SATURATED = 256, /* whatever the zero point */
    WIDE_COPY = 32,
    LEAST_BYTES_FOR_MEMCPY = 512,
};

SPECIALISED bool is_bfloat16(enum format format) {
    return format == AS_BFLOAT16 || format == AS_PLANES;
}

#if defined(__AVX2__) || defined(EVFW_NEON)
#include "transform/convert_vector.h"
extern const struct narrow_kernels EVFW_TIERED(narrow_kernels);
#define NARROW_KERNELS &EVFW_TIERED(narrow_kernels)
#else
#include "transform/convert_scalar.h"
#define NARROW_KERNELS NULL
#endif

SPECIALISED size_t channel_step(enum format format) {
    return format == AS_FLOAT32 ? 4 : format == AS_INT8 || format == AS_PLANES ? 1 : 2;
}

SPECIALISED void copy_wide(uint8_t *destination, const uint8_t *source) {
    uint8_t __attribute__((vector_size(WIDE_COPY))) bytes; /* memcpy alone would go in halves */
    memcpy(&bytes, source, sizeof bytes);
    memcpy(destination, &bytes, sizeof bytes);
}

SPECIALISED void convert_run(enum format from, const uint8_t *source, size_t source_plane,
                             enum format to, uint8_t *destination, size_t destination_plane,
                             size_t count, struct coefficients k) {
    if (from == to && count * channel_step(from) >= 2 * WIDE_COPY) {
        const size_t end = count * channel_step(from) - WIDE_COPY;
        for (size_t i = 0; i < end; i += WIDE_COPY)
            copy_wide(destination + i, source + i);
        copy_wide(destination + end, source + end);
        return;
    }
    const size_t last = count - GROUP;
    for (size_t i = 0; i < last; i += GROUP)
        convert_group(from, source + i * channel_step(from), source_plane, to,
                      destination + i * channel_step(to), destination_plane, k);
    /* The last group overlaps the one before it, so that there is no tail. */
    convert_group(from, source + last * channel_step(from), source_plane, to,
                  destination + last * channel_step(to), destination_plane, k);
}

SPECIALISED void convert_block(enum format from, struct grid in, enum format to, struct grid out,
                               struct extent extent, struct coefficients k, struct sweeps sweeps) {
    const size_t count = extent.channels, bytes = count * channel_step(from);
    for (size_t row = 0; row < extent.rows; row++) {
        sweep_rows(&sweeps);
        if (from == to && bytes >= LEAST_BYTES_FOR_MEMCPY)
            for (size_t pixel = 0; pixel < extent.pixels; pixel++)
                memcpy(grid_at(&out, row, pixel, 0), grid_at(&in, row, pixel, 0), bytes);
        else
            for (size_t pixel = 0; pixel < extent.pixels; pixel++)
                convert_run(from, grid_at(&in, row, pixel, 0), in.plane, to,
                            grid_at(&out, row, pixel, 0), out.plane, count, k);
    }
}

SPECIALISED void convert_rounding(enum format from, struct grid in, enum format to, struct grid out,
                                  struct extent extent, struct coefficients k,
                                  struct sweeps sweeps) {
    /* The other roundings are rare, and share a copy of the loop that tests for each. */
    if (to == AS_INT8 && from != AS_INT8 && k.rounding != ROUND_NEAREST_EVEN) {
        convert_block(from, in, to, out, extent, k, sweeps);
    } else {
        k.rounding = ROUND_NEAREST_EVEN;
        convert_block(from, in, to, out, extent, k, sweeps);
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
                               const struct sweeps *sweeps) {                                      \
        convert_rounding(AS_##FROM, *in, AS_##TO, *out, *extent, *k, *sweeps);                     \
    }
#define LIST(FROM, TO) [AS_##FROM][AS_##TO] = FROM##_to_##TO,

CONVERSIONS(DEFINE)

const struct transform_kernels *EVFW_TIERED(transform_kernels)(void) {
    static const struct transform_kernels kernels = {{CONVERSIONS(LIST)}, NARROW_KERNELS};
    return &kernels;
}
