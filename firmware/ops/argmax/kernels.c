/* Argmax's searches of one segment, compiled for each kind of element. */
#include "kernels.h"
#include "common/simd/simd.h"

struct winner {
    int32_t key;
    uint32_t position;
};

SPECIALISED uint8_t sign_flip(enum stored_as as) {
    return as == AS_INT8 ? 0x80 : 0;
}

SPECIALISED int32_t key_at(enum stored_as as, const uint8_t *source, size_t plane) {
    if (as == AS_UINT8 || as == AS_INT8)
        return *source ^ sign_flip(as);
    return float_key_nans_last(stored_float_bits(as, source, plane));
}

/* One pixel's channels, one at a time. */
SPECIALISED struct winner search_elements(enum stored_as as, const uint8_t *source,
                                          const struct segment *segment) {
    struct winner best = {NO_KEY, 0};
    for (uint32_t start = 0; start < segment->count && best.key != NAN_KEY; start += MLA_LANES) {
        const uint8_t *group = source + start / MLA_LANES * segment->step;
        const size_t lanes = evfw_min(segment->count - start, MLA_LANES);
        for (uint32_t lane = 0; lane < lanes; lane++) {
            int32_t key =
                key_at(as, group + lane * segment->grid.channel_step, segment->grid.plane);
            if (key > best.key)
                best = (struct winner){key, start + lane};
        }
    }
    return best;
}

#if defined(EVFW_HAS_VECTORS)
_Static_assert((int)GROUP == MLA_LANES, "a segment's step leads from group to group");

enum { BYTE_POSITIONS = 256, PREFETCH_BYTES = 2048 };

static const int32_t WORD_LANES[GROUP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* A run's last group is read whole, and masked. At the end of the tensor, a copy of it is. */
SPECIALISED const uint8_t *readable(const uint8_t *source, size_t size, const uint8_t *end,
                                    uint8_t *spare) {
    if (__builtin_expect((size_t)(end - source) >= size, true))
        return source;
    memset(spare, 0, size);
    for (size_t i = 0; source + i < end; i++)
        spare[i] = source[i];
    return spare;
}

/* The least of (complemented key, position) is the first of the greatest. */
SPECIALISED struct winner search_some_bytes(enum stored_as as, const uint8_t *source,
                                            uint32_t count, const struct segment *segment) {
    const u8x16 ones = ~(u8x16){0}, complement = ones ^ sign_flip(as);
    u16x16 tags = join_u16x16(LANE_NUMBERS, complement), least = join_u16x16(ones, ones);
    size_t offset = 0;
    for (uint32_t groups = count / GROUP; groups; groups--, offset += segment->step) {
        least = min_u16x16(least, xor_u16x16(high_bytes_u16x16(load_u8x16(source + offset)), tags));
        tags = add_u16x16(tags, GROUP);
    }
    if (count % GROUP) {
        uint8_t spare[GROUP];
        u8x16 bytes = load_u8x16(readable(source + offset, GROUP, segment->end, spare));
        u8x16 used = (u8x16)(LANE_NUMBERS < (uint8_t)(count % GROUP));
        /* The other lanes get the least key, which cannot win from behind. */
        bytes = ((bytes ^ sign_flip(as)) & used) ^ sign_flip(as);
        least = min_u16x16(least, xor_u16x16(high_bytes_u16x16(bytes), tags));
    }
    const uint16_t best = least_u16x16(least);
    return (struct winner){UINT8_MAX - (best >> 8), best & UINT8_MAX};
}

SPECIALISED struct winner search_bytes(enum stored_as as, const uint8_t *source,
                                       const struct segment *segment) {
    if (segment->count <= BYTE_POSITIONS)
        return search_some_bytes(as, source, segment->count, segment);
    struct winner best = {NO_KEY, 0};
    for (uint32_t start = 0; start < segment->count; start += BYTE_POSITIONS) {
        struct winner next =
            search_some_bytes(as, source + start / GROUP * segment->step,
                              evfw_min(segment->count - start, BYTE_POSITIONS), segment);
        if (next.key > best.key)
            best = (struct winner){next.key, start + next.position};
    }
    return best;
}

/* Each lane's greatest value, and the position of the group that first had it. */
struct maxima {
    f32v values[PARTS];
    u32v groups[PARTS];
    i32v saw_nan;
};

SPECIALISED void load_floats(enum stored_as as, const uint8_t *source, const uint8_t *high,
                             f32v parts[PARTS]) {
    if (as == AS_PLANES)
        widen_bf16x16(join_u16x16(load_u8x16(source), load_u8x16(high)), parts);
    else if (as == AS_BFLOAT16)
        widen_bf16x16(load_u16x16(source), parts);
    else
        for (size_t i = 0; i < PARTS; i++)
            parts[i] = (f32v)load_i32(source + i * sizeof(f32v));
}

SPECIALISED void load_last_floats(enum stored_as as, const uint8_t *source,
                                  const struct segment *segment, f32v parts[PARTS]) {
    uint8_t spare[GROUP * sizeof(float)], high_spare[GROUP];
    const uint8_t *high =
        as == AS_PLANES ? readable(source + segment->grid.plane, GROUP, segment->end, high_spare)
                        : NULL;
    load_floats(as, readable(source, GROUP * stored_step(as), segment->end, spare), high, parts);
    for (size_t i = 0; i < PARTS; i++) {
        i32v used = load_i32(WORD_LANES + i * LANES) < (int32_t)(segment->count % GROUP);
        parts[i] = (f32v)(((i32v)parts[i] & used) | ((i32v)splat_f32(-__builtin_inff()) & ~used));
    }
}

SPECIALISED void update_maxima(struct maxima *maxima, const f32v parts[PARTS], u32v group) {
    for (size_t i = 0; i < PARTS; i++) {
        /* Positions only grow, so a maximum selects. */
        u32v wins = (u32v)(parts[i] > maxima->values[i]);
        maxima->groups[i] = max_u32(maxima->groups[i], wins & group);
        maxima->values[i] = max_f32(maxima->values[i], parts[i]);
    }
    for (size_t i = 0; i < PARTS; i += 2)
        maxima->saw_nan |= either_nan_f32(parts[i], parts[(i + 1) % PARTS]);
}

SPECIALISED struct winner search_floats(enum stored_as as, const uint8_t *source,
                                        const struct segment *segment) {
    struct maxima maxima;
    maxima.saw_nan = (i32v){0};
    for (size_t i = 0; i < PARTS; i++) {
        maxima.values[i] = splat_f32(-__builtin_inff());
        maxima.groups[i] = (u32v){0};
    }
    f32v parts[PARTS];
    u32v group = {0};
    size_t offset = 0;
    for (uint32_t groups = segment->count / GROUP; groups; groups--, offset += segment->step) {
        prefetch((uintptr_t)(source + offset) + PREFETCH_BYTES);
        load_floats(as, source + offset, source + offset + segment->grid.plane, parts);
        update_maxima(&maxima, parts, group);
        group += GROUP;
    }
    if (segment->count % GROUP) {
        load_last_floats(as, source + offset, segment, parts);
        update_maxima(&maxima, parts, group);
    }
    if (__builtin_expect(any_i32(maxima.saw_nan), false))
        return search_elements(as, source, segment);

    f32v values = maxima.values[0];
    for (size_t i = 1; i < PARTS; i++)
        values = max_f32(values, maxima.values[i]);
    const float greatest = greatest_f32(values);
    u32v positions = ~(u32v){0};
    for (size_t i = 0; i < PARTS; i++) {
        u32v own = maxima.groups[i] | (u32v)load_i32(WORD_LANES + i * LANES);
        positions = min_u32(positions, own | (u32v)(maxima.values[i] != greatest));
    }
    /* The compiler may load a value twice. If the host makes it a NaN in between, no lane wins. */
    return (struct winner){float_key_nans_last(float_bits(greatest)),
                           evfw_min(least_u32(positions), segment->count - 1)};
}

/* One pixel's adjacent channels in one pass, a group at a time. */
SPECIALISED struct winner search_adjacent(enum stored_as as, const uint8_t *source,
                                          const struct segment *segment) {
    return as == AS_UINT8 || as == AS_INT8 ? search_bytes(as, source, segment)
                                           : search_floats(as, source, segment);
}
#else
#define search_adjacent search_elements
#endif

enum {
    STREAMS = 4,            /* memory serves several runs of pixels faster than it serves one */
    POSITIONS_PER_PASS = 4, /* between loading a lane's key and storing it */
};

SPECIALISED void along_pixels(enum stored_as as, bool adjacent, struct segment segment,
                              int32_t *keys, int32_t *indices) {
    const size_t pixels = segment.outputs.pixels, apart = (pixels + STREAMS - 1) / STREAMS;
    for (size_t row = 0; row < segment.outputs.rows; row++, keys += pixels, indices += pixels)
        for (size_t start = 0; start < apart; start++)
            for (size_t pixel = start; pixel < pixels; pixel += apart) {
                const uint8_t *source = grid_at(&segment.grid, row, pixel, 0);
                const struct winner best = adjacent ? search_adjacent(as, source, &segment)
                                                    : search_elements(as, source, &segment);
                const bool wins = best.key > keys[pixel];
                indices[pixel] = wins ? (int32_t)(segment.first + best.position) : indices[pixel];
                keys[pixel] = wins ? best.key : keys[pixel];
            }
}

SPECIALISED void along(enum stored_as as, const struct segment *segment, int32_t *keys,
                       int32_t *indices) {
    if (segment->grid.channel_step == stored_step(as))
        along_pixels(as, true, *segment, keys, indices);
    else
        along_pixels(as, false, *segment, keys, indices);
}

/* Free of branches, so that the compiler vectorises it. `depth` is a constant. */
SPECIALISED void update_lanes(enum stored_as as, const uint8_t *restrict source, size_t lane_step,
                              const struct segment *segment, int32_t first, int32_t depth,
                              int32_t *restrict keys, int32_t *restrict indices) {
    const size_t lanes = segment->outputs.channels;
    for (size_t lane = 0; lane < lanes; lane++) {
        int32_t best = keys[lane], index = indices[lane];
        for (int32_t i = 0; i < depth; i++) {
            const int32_t key =
                key_at(as, source + i * segment->step + lane * lane_step, segment->grid.plane);
            const int32_t position = (first + i) & -(key > best);
            index = position > index ? position : index; /* positions only grow */
            best = key > best ? key : best;
        }
        keys[lane] = best;
        indices[lane] = index;
    }
}

SPECIALISED void update_row(enum stored_as as, size_t lane_step, const struct segment *segment,
                            size_t row, uint32_t position, int32_t depth, int32_t *keys,
                            int32_t *indices) {
    const struct extent n = segment->outputs;
    for (size_t pixel = 0; pixel < n.pixels; pixel++) {
        const size_t output = (row * n.pixels + pixel) * n.channels;
        update_lanes(as, grid_at(&segment->grid, row, pixel, 0) + position * segment->step,
                     lane_step, segment, (int32_t)(segment->first + position), depth, keys + output,
                     indices + output);
    }
}

SPECIALISED void across_lanes(enum stored_as as, size_t lane_step, struct segment segment,
                              int32_t *keys, int32_t *indices) {
    for (size_t row = 0; row < segment.outputs.rows; row++) {
        uint32_t position = 0;
        for (; position + POSITIONS_PER_PASS <= segment.count; position += POSITIONS_PER_PASS)
            update_row(as, lane_step, &segment, row, position, POSITIONS_PER_PASS, keys, indices);
        for (; position < segment.count; position++)
            update_row(as, lane_step, &segment, row, position, 1, keys, indices);
    }
}

SPECIALISED void across(enum stored_as as, const struct segment *segment, int32_t *keys,
                        int32_t *indices) {
    if (segment->grid.channel_step == stored_step(as))
        across_lanes(as, stored_step(as), *segment, keys, indices);
    else
        across_lanes(as, segment->grid.channel_step, *segment, keys, indices);
}

#define EVERY_ELEMENT(X) X(UINT8) X(INT8) X(BFLOAT16) X(PLANES) X(FLOAT32)
#define DEFINE(NAME)                                                                               \
    static void along_##NAME(const struct segment *segment, int32_t *keys, int32_t *indices) {     \
        along(AS_##NAME, segment, keys, indices);                                                  \
    }                                                                                              \
    static void across_##NAME(const struct segment *segment, int32_t *keys, int32_t *indices) {    \
        across(AS_##NAME, segment, keys, indices);                                                 \
    }
#define LIST(NAME) [AS_##NAME] = {along_##NAME, across_##NAME},

EVERY_ELEMENT(DEFINE)

const struct argmax_kernels EVFW_TIERED(argmax_kernels) = {{EVERY_ELEMENT(LIST)}};
