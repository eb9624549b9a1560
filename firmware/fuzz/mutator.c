/* Changes one field at a time. Inserting or removing bytes would rarely get past the header. */
#include <stdlib.h>
#include <string.h>

#include "recent.h"
#include "registry.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

enum {
    WORD = sizeof(uint32_t),
    BODY = sizeof(struct choices) + sizeof(struct evfw_header),
    SPARE_WORDS = 8,
    LEAST_ADDRESS = 1 << 24, /* in seeds.py */
};

static uint32_t below(unsigned *seed, size_t limit) {
    return (uint32_t)((size_t)rand_r(seed) % limit);
}

/* A guess, from the seeds' addresses: a wrong one only makes a field less often changed. */
static bool is_in_span(const uint8_t *data, size_t size, size_t at) {
    const size_t step = _Alignof(struct evfw_span), aligned = at / step * step;
    for (size_t start = aligned - step; start <= aligned; start += step) {
        struct evfw_span span;
        if (start + sizeof span > size)
            break;
        memcpy(&span, data + start, sizeof span);
        if (span.address >= LEAST_ADDRESS && span.address <= UINT32_MAX && span.size <= UINT32_MAX)
            return true;
    }
    return false;
}

/* Prefers geometry to spans, and to the unused end of a long list. */
static uint8_t *pick_word(unsigned *seed, uint8_t *data, size_t size) {
    size_t used = size, at;
    while (used > BODY && !data[used - 1])
        used--;
    size_t words = (size - BODY) / WORD, likely = (used - BODY) / WORD + SPARE_WORDS;
    do
        at = BODY + WORD * below(seed, likely < words ? likely : words);
    while (is_in_span(data, size, at) && below(seed, 16));
    return data + at;
}

static void mutate_word(unsigned *seed, uint8_t *data, size_t size) {
    uint8_t *word = pick_word(seed, data, size);
    uint32_t value;
    memcpy(&value, word, WORD);
    switch (below(seed, 7)) {
    case 0:
        value = below(seed, 8);
        break;
    case 1:
        value += below(seed, 9) - 4;
        break;
    case 2:
        value = below(seed, (size_t)2 << below(seed, 17));
        break;
    case 3:
        value = (1u << below(seed, 32)) + below(seed, 3) - 1;
        break;
    case 4:
        value = -value;
        break;
    case 5:
        memcpy(&value, pick_word(seed, data, size), WORD);
        break;
    default:
        LLVMFuzzerMutate((uint8_t *)&value, WORD, WORD);
    }
    memcpy(word, &value, WORD);
}

/* The corpus favours the operation with the most code, and drops a valid geometry that covers
 * nothing new. Going on from each operation's last accepted input makes up for both. */
static size_t resume_an_operation(unsigned *seed, uint8_t *data, size_t size, size_t max_size) {
    size_t operation = below(seed, registry()->count);
    struct recent_input input = recent_input(operation);
    if (registry()->operations[operation].opcode == EVFW_OP_CAPABILITIES || !input.size ||
        input.size > max_size)
        return size;
    memcpy(data, input.data, input.size);
    return input.size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    if (below(&seed, 2))
        size = resume_an_operation(&seed, data, size, max_size);
    uint32_t percent = below(&seed, 100);
    if (size < BODY + WORD || percent < 5)
        return LLVMFuzzerMutate(data, size, max_size);
    if (percent < 20)
        data[below(&seed, sizeof(struct choices))] = (uint8_t)below(&seed, 256);
    else
        mutate_word(&seed, data, size);
    return size;
}
