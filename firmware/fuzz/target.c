/* The libFuzzer target. With --check-seeds, every input must run and every operation needs one. */
#include <inttypes.h>
#include <string.h>

#include "recent.h"
#include "registry.h"
#include "require.h"

enum { TASKS_AT_EACH_END = 16 };

static _Alignas(EVFW_SCRATCH_ALIGNMENT) uint8_t scratch[EVFW_SCRATCH_BYTES];
static struct choices choices;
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
        recent_keep(operation, data, size);
    }
    return 0;
}
