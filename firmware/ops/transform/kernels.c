/* One loop over a block, compiled for each pair of formats. */
#include "transform/kernels.h"

#include <string.h>

/* Formats and roundings are constants in every caller, so their branches vanish. */
#define SPECIALISED static inline __attribute__((always_inline))

enum {
    BFLOAT16_NAN = 0x7FC0,
    SATURATED = 256, /* whatever the zero point */
    LEAST_BYTES_FOR_MEMCPY = 256,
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

SPECIALISED void convert_run(enum format from, const uint8_t *source, size_t source_plane,
                             enum format to, uint8_t *destination, size_t destination_plane,
                             size_t count, struct coefficients k) {
    const size_t last = count - GROUP;
    for (size_t i = 0; i < last; i += GROUP)
        convert_group(from, source + i * channel_step(from), source_plane, to,
                      destination + i * channel_step(to), destination_plane, k);
    /* The last group overlaps the one before it, so that there is no tail. */
    convert_group(from, source + last * channel_step(from), source_plane, to,
                  destination + last * channel_step(to), destination_plane, k);
}

SPECIALISED void convert_prefetching(enum format from, const uint8_t *source, enum format to,
                                     uint8_t *destination, size_t count, struct coefficients k,
                                     struct prefetch *ahead) {
    const size_t last = count - GROUP, step = channel_step(ahead->linear_output ? to : from);
    const uintptr_t linear =
        (uintptr_t)(ahead->linear_output ? destination : source) + ahead->linear_ahead;
    for (size_t i = 0; i < count; i += GROUP) {
        __builtin_prefetch((const void *)(linear + i * step));
        __builtin_prefetch((const void *)ahead->sweep);
        ahead->sweep += ahead->sweep_step;
        size_t at = evfw_min(i, last);
        convert_group(from, source + at * channel_step(from), 0, to,
                      destination + at * channel_step(to), 0, k);
    }
}

SPECIALISED void convert_block(enum format from, struct grid in, enum format to, struct grid out,
                               struct extent extent, struct coefficients k, struct prefetch ahead) {
    const size_t count = extent.channels, bytes = count * channel_step(from);
    for (size_t row = 0; row < extent.rows; row++) {
        if (GROUP > 1 && from != AS_PLANES && to != AS_PLANES && ahead.sweep_step)
            for (size_t pixel = 0; pixel < extent.pixels; pixel++)
                convert_prefetching(from, grid_at(&in, row, pixel, 0), to,
                                    grid_at(&out, row, pixel, 0), count, k, &ahead);
        else if (from == to && bytes >= LEAST_BYTES_FOR_MEMCPY)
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
                                  struct prefetch ahead) {
    /* The other roundings are rare, and share a copy of the loop that tests for each. */
    if (to == AS_INT8 && from != AS_INT8 && k.rounding != ROUND_NEAREST_EVEN) {
        convert_block(from, in, to, out, extent, k, (struct prefetch){0});
    } else {
        k.rounding = ROUND_NEAREST_EVEN;
        convert_block(from, in, to, out, extent, k, ahead);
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
                               const struct prefetch *ahead) {                                     \
        convert_rounding(AS_##FROM, *in, AS_##TO, *out, *extent, *k, *ahead);                      \
    }
#define LIST(FROM, TO) [AS_##FROM][AS_##TO] = FROM##_to_##TO,

CONVERSIONS(DEFINE)

const struct transform_kernels *EVFW_TIERED(transform_kernels)(void) {
    static const struct transform_kernels kernels = {{CONVERSIONS(LIST)}, NARROW_KERNELS};
    return &kernels;
}
