/* Changes one field at a time. Inserting or removing bytes would rarely get past the header. */
#include <stdlib.h>
#include <string.h>

#include "registry.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

enum {
    WORD = sizeof(uint32_t),
    BODY = sizeof(struct choices) + sizeof(struct evfw_header),
    SPARE_WORDS = 8,
};

static uint32_t below(unsigned *seed, size_t limit) {
    return (uint32_t)((size_t)rand_r(seed) % limit);
}

/* A descriptor may end in a long list that is mostly unused. */
static uint8_t *pick_word(unsigned *seed, uint8_t *data, size_t size) {
    size_t used = size;
    while (used > BODY && !data[used - 1])
        used--;
    size_t words = (size - BODY) / WORD, likely = (used - BODY) / WORD + SPARE_WORDS;
    return data + BODY + WORD * below(seed, likely < words ? likely : words);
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
        value = below(seed, (size_t)2 << below(seed, 13));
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

static void change_operation(unsigned *seed, uint8_t *data) {
    struct evfw_capability operation = registry()->operations[below(seed, registry()->count)];
    struct evfw_header header;
    memcpy(&header, data + sizeof(struct choices), sizeof header);
    header.opcode = operation.opcode, header.abi_version = operation.abi_version;
    memcpy(data + sizeof(struct choices), &header, sizeof header);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    uint32_t percent = below(&seed, 100);
    if (size < BODY + WORD || percent < 5)
        return LLVMFuzzerMutate(data, size, max_size);
    if (percent < 6)
        change_operation(&seed, data);
    else if (percent < 20)
        data[below(&seed, sizeof(struct choices))] = (uint8_t)below(&seed, 256);
    else
        mutate_word(&seed, data, size);
    return size;
}
