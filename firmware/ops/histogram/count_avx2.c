/* Counting on x86, which increments one 32-bit counter in a cycle, and a narrower one more slowly.
 *
 * A table with a counter for each pair of values counts two pixels in each increment, but is slow
 * if the pairs repeat or are scattered all over it. Banks of counters, which pixels use in turn,
 * take a cycle for each pixel of any image. Noise seldom repeats a value, so one bank serves it,
 * and is quicker on some CPUs. A sample of each chunk decides between the three. */
#include "common/operation.h"
#include "common/simd/simd.h"
#include "count.h"

enum {
    LINE = 64,
    BANKS = 16,
    /* The table takes pairs from several streams in turn, because distant pixels are seldom equal.
     * A stream's length is far from the usual widths, so that they lie in different columns. */
    STREAMS = 8,
    STREAM = 131 * sizeof(uint64_t),
    CHUNK = STREAMS * STREAM,
    SAMPLES = 16,
    SAMPLE_STEP = (CHUNK - STREAM) / SAMPLES / 2 * 2,
    FAR_APART = 32,               /* levels */
    NEAR = 4,                     /* pixels, within which an increment would wait for the last */
    LEAST_FOR_PAIRS = 192 * 1024, /* fewer pixels do not repay clearing and summing the table */
};
_Static_assert(CHUNK % LINE == 0 && SAMPLE_STEP >= LINE, "a chunk's samples stay inside it");

struct counters {
    uint32_t pairs[HISTOGRAM_BINS * HISTOGRAM_BINS];
    uint32_t banks[BANKS]
                  [HISTOGRAM_BINS + 4]; /* or a CPU mistakes those 4096 bytes apart for one */
};
_Static_assert(sizeof(struct counters) <= EVFW_SCRATCH_BYTES, "the counters live in scratch");

static inline uint16_t load_pair(const uint8_t *pixels) {
    uint16_t pair;
    memcpy(&pair, pixels, sizeof pair);
    return pair;
}

static inline bool is_flat(const uint8_t *line) {
    const u8v first = line[0] + (u8v){0};
    i32v differences = {0};
    for (size_t i = 0; i < LINE; i += U8_LANES)
        differences |= load_i32(line + i) ^ (i32v)first;
    return !any_i32(differences != 0);
}

enum method { PAIRS, ONE_BANK, ALL_BANKS };

static enum method method_for(const uint8_t *chunk) {
    unsigned flat = 0, repeated = 0, scattered = 0, equal = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        const uint8_t *sample = chunk + i * SAMPLE_STEP;
        flat += is_flat(sample);
        repeated += load_pair(sample) == load_pair(sample + STREAM);
        scattered += (unsigned)(sample[0] - sample[1] + FAR_APART) > 2 * FAR_APART;
        for (size_t near = 1; near <= NEAR; near++)
            equal += sample[0] == sample[near];
    }
    if (flat >= SAMPLES / 2 || repeated >= SAMPLES / 4)
        return ALL_BANKS;
    if (scattered < SAMPLES / 2)
        return PAIRS;
    return equal < SAMPLES / 4 ? ONE_BANK : ALL_BANKS;
}

static void add_to_pairs(uint32_t *pairs, const uint8_t *chunk) {
    for (size_t at = 0; at < STREAM; at += sizeof(uint64_t)) {
        prefetch((uintptr_t)chunk + CHUNK + at * STREAMS);
        uint64_t words[STREAMS];
        for (size_t stream = 0; stream < STREAMS; stream++)
            memcpy(&words[stream], chunk + stream * STREAM + at, sizeof *words);
        for (unsigned shift = 0; shift < 64; shift += 16)
            for (size_t stream = 0; stream < STREAMS; stream++)
                pairs[words[stream] >> shift & 0xFFFF]++;
    }
}

static void sum_pairs(const uint32_t *restrict pairs, uint32_t *restrict counts) {
    enum { ROWS = 4 }; /* at once, so that `counts` is stored less often */
    for (size_t first = 0; first < HISTOGRAM_BINS; first += ROWS) {
        uint32_t totals[ROWS] = {0};
        for (size_t column = 0; column < HISTOGRAM_BINS; column++)
            for (size_t row = 0; row < ROWS; row++) {
                const uint32_t count = pairs[(first + row) * HISTOGRAM_BINS + column];
                totals[row] += count;
                counts[column] += count;
            }
        for (size_t row = 0; row < ROWS; row++)
            counts[first + row] += totals[row];
    }
}

/* `count` is a multiple of LINE. */
SPECIALISED void add_to_banks(struct counters *counters, const uint8_t *pixels, size_t count,
                              size_t banks) {
    for (const uint8_t *end = pixels + count; pixels < end; pixels += LINE) {
        prefetch((uintptr_t)pixels + CHUNK);
        if (is_flat(pixels)) {
            counters->banks[0][pixels[0]] += LINE;
            continue;
        }
#pragma GCC unroll 32
        for (size_t i = 0; i < LINE; i += 2) {
            const size_t pair = load_pair(pixels + i); /* loads are scarcer than shifts */
            counters->banks[i % banks][pair & 0xFF]++;
            counters->banks[(i + 1) % banks][pair >> 8]++;
        }
    }
}

void EVFW_TIERED(histogram_count_sampled)(const uint8_t *pixels, size_t count, uint32_t *counts,
                                          void *scratch) {
    struct counters *counters = scratch;
    memset(counters->banks, 0, sizeof counters->banks);
    const size_t whole = count / LINE * LINE;
    bool has_pairs = false;
    for (size_t done = 0; done < whole; done += CHUNK) {
        const size_t left = whole - done;
        const enum method method = left < CHUNK ? ALL_BANKS : method_for(pixels + done);
        if (method == PAIRS && (has_pairs || left >= LEAST_FOR_PAIRS)) {
            if (!has_pairs)
                memset(counters->pairs, 0, sizeof counters->pairs);
            has_pairs = true;
            add_to_pairs(counters->pairs, pixels + done);
        } else if (method == ONE_BANK) {
            add_to_banks(counters, pixels + done, CHUNK, 1);
        } else {
            add_to_banks(counters, pixels + done, evfw_min(left, CHUNK), BANKS);
        }
    }
    if (has_pairs)
        sum_pairs(counters->pairs, counts);
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        for (size_t bank = 0; bank < BANKS; bank++)
            counts[bin] += counters->banks[bank][bin];
    for (size_t i = whole; i < count; i++)
        counts[pixels[i]]++;
}
