/* The order of a grid's winners, and their minimum distance, both in linear time. */
#include "corners.h"

enum {
    DIGITS = 256,
    MAX_BUCKETS = 65536,
    MAX_BITMAP_DISTANCE = 8,
    BEYOND_ANY_IMAGE = 2 * FEATURES_FAST_MAX_SIDE,
};

static void sort_by_byte(const corner *from, corner *to, uint32_t count, uint32_t shift) {
    uint32_t starts[DIGITS] = {0};
    for (uint32_t i = 0; i < count; i++)
        starts[(from[i] >> shift) % DIGITS]++;
    for (uint32_t digit = 0, total = 0; digit < DIGITS; digit++) {
        const uint32_t own = starts[digit];
        starts[digit] = total;
        total += own;
    }
    for (uint32_t i = 0; i < count; i++)
        to[starts[(from[i] >> shift) % DIGITS]++] = from[i];
}

/* The kept corners, in a list for each square of the image. A square's side is under twice the
 * distance, or at most 16 pixels, so its list is short. Links count from 1, and 0 ends a list. */
struct buckets {
    const corner *corners;
    uint32_t *heads, *links;
    uint32_t shift, columns, rows; /* a side is 1 << shift */
};

static struct buckets empty_buckets(const struct evfw_features_desc *desc, uint32_t distance,
                                    struct arena *arena) {
    struct buckets buckets = {0};
    do {
        buckets.shift++;
        buckets.columns = ((desc->width - 1) >> buckets.shift) + 1;
        buckets.rows = ((desc->height - 1) >> buckets.shift) + 1;
    } while (1u << buckets.shift < distance || buckets.columns * buckets.rows > MAX_BUCKETS);
    const size_t size = buckets.columns * buckets.rows * sizeof *buckets.heads;
    buckets.heads = memset(arena_take(arena, size), 0, size);
    return buckets;
}

static bool has_neighbour(const struct buckets *buckets, uint32_t x, uint32_t y,
                          uint32_t distance) {
    const uint32_t reach = distance - 1, shift = buckets->shift;
    const uint32_t left = (x - evfw_min(x, reach)) >> shift;
    const uint32_t top = (y - evfw_min(y, reach)) >> shift;
    const uint32_t right = evfw_min((x + reach) >> shift, buckets->columns - 1);
    const uint32_t bottom = evfw_min((y + reach) >> shift, buckets->rows - 1);
    for (uint32_t row = top; row <= bottom; row++)
        for (uint32_t column = left; column <= right; column++)
            for (uint32_t link = buckets->heads[row * buckets->columns + column]; link;
                 link = buckets->links[link - 1]) {
                const corner other = buckets->corners[link - 1];
                const uint32_t dx = corner_x(other) - x, dy = corner_y(other) - y;
                if (dx * dx + dy * dy < distance * distance) /* squares survive the wrapping */
                    return true;
            }
    return false;
}

static uint32_t space_by_buckets(const struct evfw_features_desc *desc, corner *corners,
                                 uint32_t count, uint32_t distance, struct arena arena) {
    struct buckets buckets = empty_buckets(desc, distance, &arena);
    buckets.corners = corners, buckets.links = corners + count;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t x = corner_x(corners[i]), y = corner_y(corners[i]);
        if (has_neighbour(&buckets, x, y, distance))
            continue;
        uint32_t *head =
            &buckets.heads[(y >> buckets.shift) * buckets.columns + (x >> buckets.shift)];
        corners[kept] = corners[i];
        buckets.links[kept] = *head;
        *head = ++kept;
    }
    return kept;
}

/* A bit for each pixel, set where a corner is kept. Margins spare the edges any test. */
struct bitmap {
    uint8_t *bits;
    uint32_t stride, reach;
};

static uint32_t space_by_bitmap(struct bitmap map, corner *corners, uint32_t count) {
    const uint32_t distance = map.reach + 1, side = 2 * map.reach + 1;
    uint32_t disc[2 * MAX_BITMAP_DISTANCE] = {0};
    for (uint32_t row = 0; row < side; row++)
        for (uint32_t column = 0; column < side; column++) {
            const uint32_t dx = column - map.reach, dy = row - map.reach;
            disc[row] |= (uint32_t)(dx * dx + dy * dy < distance * distance) << column;
        }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t x = corner_x(corners[i]), y = corner_y(corners[i]);
        uint32_t neighbours = 0;
        for (uint32_t row = 0; row < side; row++) {
            uint32_t word;
            memcpy(&word, map.bits + (y + row) * map.stride + x / 8, sizeof word);
            neighbours |= (word >> x % 8) & disc[row];
        }
        const uint32_t stays = !neighbours, column = x + map.reach;
        map.bits[(y + map.reach) * map.stride + column / 8] |= (uint8_t)(stays << column % 8);
        corners[kept] = corners[i];
        kept += stays;
    }
    return kept;
}

uint32_t sort_and_space(const struct evfw_features_desc *desc, corner *corners, uint32_t count,
                        struct arena arena) {
    uint32_t *spare = corners + count;
    for (uint32_t shift = 0; shift < 32; shift += 16) {
        sort_by_byte(corners, spare, count, shift);
        sort_by_byte(spare, corners, count, shift + 8);
    }
    const uint32_t distance = evfw_min(desc->minimum_distance, BEYOND_ANY_IMAGE);
    if (distance <= 1) /* no two pixels are nearer */
        return count;

    struct bitmap map = {.stride = desc->width / 8 + sizeof(uint32_t), .reach = distance - 1};
    const size_t size = map.stride * (desc->height + 2 * map.reach);
    if (distance > MAX_BITMAP_DISTANCE || !arena_has_room(&arena, size))
        return space_by_buckets(desc, corners, count, distance, arena);
    map.bits = memset(arena_take(&arena, size), 0, size);
    return space_by_bitmap(map, corners, count);
}
