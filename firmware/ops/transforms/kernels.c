/* One loop over a block, compiled for each pair of formats. */
#include "transforms.h"

enum {
    BFLOAT16_NAN = 0x7FC0,
    SATURATED = 256, /* whatever the zero point */
    WIDE_COPY = 32,
    STORES_AHEAD = 256, /* bytes */
    LEAST_BYTES_FOR_MEMCPY = 512,
    LONGEST_PREFETCHED_RUN =
        4096, /* bytes. A longer one needs no help, and its burst would stall */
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

/* What a loop does to each element. All but the coefficients are constants in each copy of it. */
struct conversion {
    enum stored_as from, to;
    struct coefficients k;
    bool is_usual; /* it rounds to nearest, and its zero point is an int8 */
};

/* Adjacent elements, on both sides. */
struct run {
    const uint8_t *source;
    uint8_t *destination;
    size_t source_plane, destination_plane;
    struct lookahead ahead;
};

SPECIALISED void prefetch_elements(struct conversion c, struct run run, size_t count) {
    for (size_t line = 0; line < count * stored_step(c.from); line += CACHE_LINE)
        prefetch((uintptr_t)run.source + run.ahead.input + line);
    for (size_t line = 0; line < count * stored_step(c.to); line += CACHE_LINE)
        prefetch((uintptr_t)run.destination + run.ahead.output + line);
}

SPECIALISED void convert_at(struct conversion c, struct run run, size_t first) {
    convert_group(c.from, run.source + first * stored_step(c.from), run.source_plane, c.to,
                  run.destination + first * stored_step(c.to), run.destination_plane, c.k,
                  c.is_usual);
}

/* `groups` is a constant, so this has no loop. */
SPECIALISED void convert_groups(struct conversion c, struct run run, size_t groups) {
    const size_t count = groups * GROUP, size = stored_step(c.from);
    const size_t copied = c.from == c.to ? count * size / WIDE_COPY * WIDE_COPY : 0;
    prefetch_elements(c, run, count);
    for (size_t i = 0; i < copied; i += WIDE_COPY)
        copy_wide(run.destination + i, run.source + i);
#pragma GCC unroll 6
    for (size_t first = copied / size; first < count; first += GROUP)
        convert_at(c, run, first);
}

SPECIALISED struct run run_after(struct conversion c, struct run run, ptrdiff_t elements) {
    run.source += elements * (ptrdiff_t)stored_step(c.from);
    run.destination += elements * (ptrdiff_t)stored_step(c.to);
    return run;
}

SPECIALISED void convert_any_run(struct conversion c, struct run run, size_t count) {
    const size_t bytes = count * stored_step(c.from);
    if (c.from == c.to && bytes >= (GROUP > 1 ? LEAST_BYTES_FOR_MEMCPY : 2 * WIDE_COPY)) {
        if (bytes <= LONGEST_PREFETCHED_RUN)
            prefetch_elements(c, run, count);
        memcpy(run.destination, run.source, bytes);
    } else if (GROUP == 1) { /* a plain loop, which the compiler may vectorise */
        if (bytes <= LONGEST_PREFETCHED_RUN)
            prefetch_elements(c, run, count);
        for (size_t i = 0; i < count; i++)
            convert_at(c, run, i);
    } else {
        for (; count >= 2 * GROUP; count -= 2 * GROUP, run = run_after(c, run, 2 * GROUP))
            convert_groups(c, run, 2);
        if (count > GROUP)
            convert_groups(c, run, 1);
        if (count) /* the last group overlaps the one before it, so that there is no tail */
            convert_groups(c, run_after(c, run, (ptrdiff_t)count - GROUP), 1);
    }
}

SPECIALISED void convert_line(struct conversion c, struct run run) {
#if defined(EVFW_HAS_VECTORS) && defined(__AVX2__)
    if (c.from == AS_FLOAT32 && c.to != AS_PLANES &&
        __builtin_expect(c.to == AS_INT8 ? quantize_line(run.source, run.destination, c.k)
                                         : round_line_to_bfloat16(run.source, run.destination),
                         1))
        return;
#endif
#pragma GCC unroll 4
    for (size_t first = 0; first < LINE_ELEMENTS; first += GROUP)
        convert_at(c, run, first);
}

/* The hardware's prefetchers follow one long run, and prefetching it as well slows them down. */
SPECIALISED void convert_stream(struct conversion c, struct run run, size_t count) {
    for (; count > LINE_ELEMENTS; count -= LINE_ELEMENTS, run = run_after(c, run, LINE_ELEMENTS)) {
        for (size_t line = 0; line < LINE_ELEMENTS * stored_step(c.to); line += CACHE_LINE)
            prefetch((uintptr_t)run.destination + STORES_AHEAD + line);
        convert_line(c, run);
    }
    convert_line(c, run_after(c, run, (ptrdiff_t)count - LINE_ELEMENTS));
}

/* Each pixel is a run of `groups` whole groups, or of any length if that is 0. */
SPECIALISED void convert_runs(struct conversion c, struct grid in, struct grid out, struct extent n,
                              struct repeats repeats, struct lookahead ahead, size_t groups) {
    for (size_t row = 0; row < n.rows; row++)
        for (size_t i = 0; i < repeats.count; i++) {
            struct run run = {grid_at(&in, row, 0, 0) + i * repeats.input_step,
                              grid_at(&out, row, 0, 0) + i * repeats.output_step, in.plane,
                              out.plane, ahead};
            for (size_t left = n.pixels; left; left--) {
                if (groups)
                    convert_groups(c, run, groups);
                else
                    convert_any_run(c, run, n.channels);
                run.source += in.pixel_step;
                run.destination += out.pixel_step;
            }
        }
}

SPECIALISED void convert_block(enum stored_as from, struct grid in, enum stored_as to,
                               struct grid out, struct extent n, struct repeats repeats,
                               struct coefficients k, struct lookahead ahead) {
    if (from != to && !(is_bfloat16(from) && is_bfloat16(to)))
        repeats = ONCE; /* which it is, but now the compiler knows */
    const bool quantizes = to == AS_INT8 && from != AS_INT8;
    const bool dequantizes = from == AS_INT8 && to != AS_INT8;
    if ((quantizes && k.rounding != ROUND_NEAREST_EVEN) ||
        (dequantizes && GROUP > 1 && (k.zero_point < INT8_MIN || k.zero_point > INT8_MAX))) {
        convert_runs((struct conversion){from, to, k, false}, in, out, n, repeats, ahead, 0);
        return;
    }
    k.rounding = ROUND_NEAREST_EVEN;
    const struct conversion usual = {from, to, k, true};
    /* A short run costs as much to count as to convert, so the common ones have their own loops:
     * a block of channels, and three or six, which are also 16 or 32 pixels of an image. */
    if (GROUP > 1 && n.channels == GROUP)
        convert_runs(usual, in, out, n, repeats, ahead, 1);
    else if (GROUP > 1 && n.channels == 3 * GROUP)
        convert_runs(usual, in, out, n, repeats, ahead, 3);
    else if (GROUP > 1 && n.channels == 6 * GROUP)
        convert_runs(usual, in, out, n, repeats, ahead, 6);
    else if (GROUP > 1 && from != to && n.rows * n.pixels == 1 && n.channels > BLOCK_ELEMENTS)
        convert_stream(usual, (struct run){in.memory, out.memory, in.plane, out.plane, ahead},
                       n.channels);
    else
        convert_runs(usual, in, out, n, repeats, ahead, 0);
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
                               struct lookahead ahead, const struct repeats *repeats) {            \
        convert_block(AS_##FROM, *in, AS_##TO, *out, *extent, *repeats, *k, ahead);                \
    }
#define LIST(FROM, TO) [AS_##FROM][AS_##TO] = FROM##_to_##TO,

CONVERSIONS(DEFINE)

const struct transform_kernels EVFW_TIERED(transform_kernels) = {
    {CONVERSIONS(LIST)}, NARROW_KERNELS, GROUP};
