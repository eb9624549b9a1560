/* Runs seed files on the Linux port's worker pool, for TSan to watch. */
#include <sched.h>
#include <stdatomic.h>

#include "harness.h"
#include "port.h"

enum { MAX_SEED_BYTES = 64 * 1024 };

struct watched_job {
    evfw_task *task;
    const void *job;
    _Atomic(void *) first_scratch;
    atomic_bool shared;
};

struct tally {
    unsigned jobs;
    unsigned divided, shared; /* jobs that had several tasks, and that several threads ran */
};

static struct tally latest;

/* Relaxed, because any ordering added here would hide a race from TSan. */
static void watch_task(const void *argument, uint32_t index, void *scratch) {
    struct watched_job *watched = (struct watched_job *)argument;
    void *first = NULL;
    if (!atomic_compare_exchange_strong_explicit(&watched->first_scratch, &first, scratch,
                                                 memory_order_relaxed, memory_order_relaxed) &&
        first != scratch)
        atomic_store_explicit(&watched->shared, true, memory_order_relaxed);
    sched_yield(); /* so that tasks overlap even on one core */
    watched->task(watched->job, index, scratch);
}

static void run_watched(evfw_task *task, const void *job, uint32_t count, uint64_t bytes) {
    struct watched_job watched = {.task = task, .job = job};
    workers_run(watch_task, &watched, count, bytes);
    latest.divided |= count > 1;
    latest.shared |= watched.shared;
}

static void run_seed(const char *path, int workers, struct tally *tallies) {
    static uint8_t descriptor[MAX_SEED_BYTES];
    struct choices choices;
    FILE *file = fopen(path, "rb");
    require(file && fread(&choices, sizeof choices, 1, file), "cannot read a seed");
    size_t size = fread(descriptor, 1, sizeof descriptor, file);
    fclose(file);

    choices.workers = (uint8_t)(workers - 1);
    latest = (struct tally){0};
    struct outcome outcome = input_run(choices, descriptor, size, run_watched);
    require(outcome.status == EVFW_OK || outcome.status == EVFW_REJECTED,
            "a seed was refused, or is too large");
    struct tally *tally = &tallies[registry_index(outcome)];
    tally->jobs++;
    tally->divided += latest.divided;
    tally->shared += latest.shared;
}

int main(int argc, char **argv) {
    int workers = argc > 2 ? atoi(argv[1]) : 0;
    if (workers < 2 || workers > EVFW_MAX_WORKERS) {
        fprintf(stderr, "usage: evfw-races WORKERS SEED..., with 2 to %d workers\n",
                EVFW_MAX_WORKERS);
        return 2;
    }
    require(workers_start((uint32_t)workers), "cannot start the workers");
    struct tally tallies[EVFW_MAX_OPERATIONS] = {0};
    for (int i = 2; i < argc; i++)
        run_seed(argv[i], workers, tallies);

    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < registry()->count; i++) {
        unsigned opcode = registry()->operations[i].opcode;
        fprintf(stderr, "%d workers: opcode %u shared %u of %u jobs between threads\n", workers,
                opcode, tallies[i].shared, tallies[i].jobs);
        if (!tallies[i].jobs || (tallies[i].divided && !tallies[i].shared)) {
            fprintf(stderr, "error: opcode %u needs a large seed in its cases.py\n", opcode);
            status = EXIT_FAILURE;
        }
    }
    return status;
}
