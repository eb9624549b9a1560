/* One pixel's adjacent channels, a group at a time, in one pass. */
#pragma once

#include "common/simd/extrema.h"
#include "keys.h"

_Static_assert((int)GROUP == MLA_LANES, "a stretch's step leads from group to group");

enum {
    BYTE_POSITIONS = 256,
    PREFETCH_BYTES = 2048,
};

static const bytes16 BYTE_LANES = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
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

/* An address, and not a pointer, since it may lie past the tensor. */
static inline void prefetch_after(const uint8_t *source) {
    __builtin_prefetch((const void *)((uintptr_t)source + PREFETCH_BYTES));
}

/* The least of (complemented key, position) is the first of the greatest. */
SPECIALISED struct winner search_some_bytes(enum element element, const uint8_t *source,
                                            uint32_t count, const struct stretch *stretch) {
    const bytes16 ones = ~(bytes16){0}, complement = ones ^ sign_flip(element);
    halves16 tags = join_planes(BYTE_LANES, complement), least = join_planes(ones, ones);
    size_t offset = 0;
    for (uint32_t groups = count / GROUP; groups; groups--, offset += stretch->step) {
        least = min_halves(least, xor_halves(to_high_bytes(load_bytes16(source + offset)), tags));
        tags = add_to_halves(tags, GROUP);
    }
    if (count % GROUP) {
        uint8_t spare[GROUP];
        bytes16 bytes = load_bytes16(readable(source + offset, GROUP, stretch->end, spare));
        bytes16 used = (bytes16)(BYTE_LANES < (uint8_t)(count % GROUP));
        /* The other lanes get the least key, which cannot win from behind. */
        bytes = ((bytes ^ sign_flip(element)) & used) ^ sign_flip(element);
        least = min_halves(least, xor_halves(to_high_bytes(bytes), tags));
    }
    const uint16_t best = least_half(least);
    return (struct winner){UINT8_MAX - (best >> 8), best & UINT8_MAX};
}

SPECIALISED struct winner search_bytes(enum element element, const uint8_t *source,
                                       const struct stretch *stretch) {
    if (stretch->count <= BYTE_POSITIONS)
        return search_some_bytes(element, source, stretch->count, stretch);
    struct winner best = {NO_KEY, 0};
    for (uint32_t start = 0; start < stretch->count; start += BYTE_POSITIONS) {
        struct winner next =
            search_some_bytes(element, source + start / GROUP * stretch->step,
                              evfw_min(stretch->count - start, BYTE_POSITIONS), stretch);
        if (next.key > best.key)
            best = (struct winner){next.key, start + next.position};
    }
    return best;
}

/* Each lane's greatest value, and the position of the group that first had it. */
struct leaders {
    f32v values[PARTS];
    u32v groups[PARTS];
    i32v saw_nan;
};

SPECIALISED void load_floats(enum element element, const uint8_t *source, const uint8_t *high,
                             f32v parts[PARTS]) {
    if (element == OF_PLANES)
        widen_bfloat16(join_planes(load_bytes16(source), load_bytes16(high)), parts);
    else if (element == OF_BFLOAT16)
        widen_bfloat16(load_halves16(source), parts);
    else
        for (size_t i = 0; i < PARTS; i++)
            parts[i] = (f32v)load_i32(source + i * sizeof(f32v));
}

SPECIALISED void load_last_floats(enum element element, const uint8_t *source,
                                  const struct stretch *stretch, f32v parts[PARTS]) {
    uint8_t spare[GROUP * sizeof(float)], high_spare[GROUP];
    const uint8_t *high = element == OF_PLANES ? readable(source + stretch->grid.plane, GROUP,
                                                          stretch->end, high_spare)
                                               : NULL;
    load_floats(element, readable(source, GROUP * adjacent_step(element), stretch->end, spare),
                high, parts);
    for (size_t i = 0; i < PARTS; i++) {
        i32v used = load_i32(WORD_LANES + i * LANES) < (int32_t)(stretch->count % GROUP);
        parts[i] = (f32v)(((i32v)parts[i] & used) | ((i32v)splat(-__builtin_inff()) & ~used));
    }
}

SPECIALISED void challenge(struct leaders *leaders, const f32v parts[PARTS], u32v group) {
    for (size_t i = 0; i < PARTS; i++) {
        /* Positions only grow, so a maximum selects. */
        u32v wins = (u32v)(parts[i] > leaders->values[i]);
        leaders->groups[i] = max_u32(leaders->groups[i], wins & group);
        leaders->values[i] = max_f32(leaders->values[i], parts[i]);
    }
    for (size_t i = 0; i < PARTS; i += 2)
        leaders->saw_nan |= either_is_nan(parts[i], parts[(i + 1) % PARTS]);
}

SPECIALISED struct winner search_floats(enum element element, const uint8_t *source,
                                        const struct stretch *stretch) {
    struct leaders leaders;
    leaders.saw_nan = (i32v){0};
    for (size_t i = 0; i < PARTS; i++) {
        leaders.values[i] = splat(-__builtin_inff());
        leaders.groups[i] = (u32v){0};
    }
    f32v parts[PARTS];
    u32v group = {0};
    size_t offset = 0;
    for (uint32_t groups = stretch->count / GROUP; groups; groups--, offset += stretch->step) {
        prefetch_after(source + offset);
        load_floats(element, source + offset, source + offset + stretch->grid.plane, parts);
        challenge(&leaders, parts, group);
        group += GROUP;
    }
    if (stretch->count % GROUP) {
        load_last_floats(element, source + offset, stretch, parts);
        challenge(&leaders, parts, group);
    }
    if (__builtin_expect(any_lane(leaders.saw_nan), false))
        return search_elements(element, source, stretch);

    f32v values = leaders.values[0];
    for (size_t i = 1; i < PARTS; i++)
        values = max_f32(values, leaders.values[i]);
    const float greatest = greatest_f32(values);
    u32v positions = ~(u32v){0};
    for (size_t i = 0; i < PARTS; i++) {
        u32v own = leaders.groups[i] | (u32v)load_i32(WORD_LANES + i * LANES);
        positions = min_u32(positions, own | (u32v)(leaders.values[i] != greatest));
    }
    uint32_t bits;
    memcpy(&bits, &greatest, sizeof bits);
    /* The compiler may load a value twice. If the host makes it a NaN in between, no lane wins. */
    return (struct winner){float_key(bits), evfw_min(least_u32(positions), stretch->count - 1)};
}

SPECIALISED struct winner search_adjacent(enum element element, const uint8_t *source,
                                          const struct stretch *stretch) {
    return element == OF_UINT8 || element == OF_INT8 ? search_bytes(element, source, stretch)
                                                     : search_floats(element, source, stretch);
}
