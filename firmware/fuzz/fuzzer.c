/* The libFuzzer target. With --check-seeds, every input must run and every operation needs one. */
#include <inttypes.h>

#include "harness.h"

enum { TASKS_AT_EACH_END = 16 };

static _Alignas(EVFW_SCRATCH_ALIGNMENT) uint8_t scratch[EVFW_SCRATCH_BYTES];
static struct choices choices;
static struct recent_input {
    uint8_t *data;
    size_t size;               /* 0 if there has been none */
} recent[EVFW_MAX_OPERATIONS]; /* the last input that each entry of the registry accepted */
static bool checks_seeds;
static uint64_t inputs, accepted[EVFW_MAX_OPERATIONS];

/* One thread keeps runs repeatable. The middle of a long batch takes time and shows nothing new. */
static void run_in_turn(evfw_task *task, const void *job, uint32_t count, uint64_t bytes) {
    (void)bytes;
    memset(scratch, choices.scratch_fill, sizeof scratch);
    for (uint32_t index = 0; index < count; index++)
        if (index < TASKS_AT_EACH_END || count - index <= TASKS_AT_EACH_END)
            task(job, index, scratch);
}

static void report(void) {
    bool complete = true;
    for (size_t i = 0; i < registry()->count; i++) {
        unsigned opcode = registry()->operations[i].opcode;
        fprintf(stderr, "opcode %u ran %" PRIu64 " of %" PRIu64 " inputs\n", opcode, accepted[i],
                inputs);
        if (checks_seeds && !accepted[i]) {
            fprintf(stderr, "error: opcode %u has no seed in its cases.py\n", opcode);
            complete = false;
        }
    }
    if (!complete)
        _Exit(EXIT_FAILURE);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    for (int i = 1; i < *argc; i++)
        checks_seeds |= !strcmp((*argv)[i], "--check-seeds");
    return atexit(report);
}

static void keep(struct recent_input *input, const uint8_t *data, size_t size) {
    if (input->size != size)
        *input = (struct recent_input){realloc(input->data, size), size};
    require(input->data, "no memory to keep an input");
    memcpy(input->data, data, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < sizeof choices)
        return 0;
    memcpy(&choices, data, sizeof choices);
    struct outcome outcome =
        input_run(choices, data + sizeof choices, size - sizeof choices, run_in_turn);
    /* Noise may contradict a sound descriptor. */
    require(!checks_seeds || outcome.status == EVFW_OK || outcome.status == EVFW_REJECTED,
            "a seed was refused, or is too large");
    inputs++;
    if (outcome.status == EVFW_OK) {
        size_t operation = registry_index(outcome);
        accepted[operation]++;
        keep(&recent[operation], data, size);
    }
    return 0;
}

/* The mutator changes one field at a time. Inserting or removing bytes would rarely get past the
 * header. */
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
    struct recent_input input = recent[operation];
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
