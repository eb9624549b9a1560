/* Runs one input in memory that ASan watches, and checks the firmware's answer. */
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include "common/operation.h"
#include "harness.h"
#include "port.h"

enum {
    MAX_SPANS = 64,
    MAX_JOB_BYTES = 1024 * 1024,
    MARGIN = 64 * 1024, /* poisoned, and a whole number of pages */
    REGION_BYTES = MARGIN + MAX_JOB_BYTES + MARGIN,
    WIDEST_VECTOR = 64,
};

/* Unmapped, on both sides of a region: no 32-bit offset leads from one span to another. */
#define GAP ((size_t)1 << 32)

/* Each translated span stands alone in a region of its own, so that ASan sees any stray access. */
static struct span {
    uint8_t *region;
    size_t size;
} spans[MAX_SPANS];
static size_t span_count, job_bytes;
static uint8_t noise_mask, noise_flip;

static uint8_t *map_region(void) {
    uint8_t *reserved = mmap(NULL, GAP + REGION_BYTES + GAP, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(reserved != MAP_FAILED &&
                !mprotect(reserved + GAP, REGION_BYTES, PROT_READ | PROT_WRITE),
            "cannot map a region for a span");
    ASAN_POISON_MEMORY_REGION(reserved + GAP, REGION_BYTES);
    return reserved + GAP;
}

/* Checking this loop would cost more than most jobs do. */
__attribute__((no_sanitize("address", "undefined"))) static void fill(uint8_t *bytes,
                                                                      uint32_t size) {
    const uint8_t mask = noise_mask, flip = noise_flip;
    for (uint32_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(i * i * 0x9E3779B1u >> 24 & mask) ^ flip;
}

/* Takes back every span. Later ones are filled with (noise & mask) ^ flip. */
static void memory_reset(uint8_t mask, uint8_t flip) {
    for (size_t i = 0; i < span_count; i++)
        ASAN_POISON_MEMORY_REGION(spans[i].region + MARGIN, WIDEST_VECTOR + spans[i].size);
    span_count = job_bytes = 0;
    noise_mask = mask, noise_flip = flip;
}

/* Any address is mapped, but only until a job's spans add up to too much for a quick run. */
static void *memory_translate(uint32_t address, uint32_t size) {
    if (span_count == MAX_SPANS || size > MAX_JOB_BYTES - job_bytes)
        return NULL;
    struct span *span = &spans[span_count++];
    if (!span->region)
        span->region = map_region();
    span->size = size;
    job_bytes += size;

    /* As misaligned as its address. ASan sees the end exactly, and the start to a multiple of 8. */
    uint8_t *bytes = span->region + MARGIN + address % WIDEST_VECTOR;
    ASAN_UNPOISON_MEMORY_REGION(bytes, size);
    fill(bytes, size);
    return bytes;
}

/* A mutated geometry almost never comes with the span sizes that it needs, so a trial run finds
 * them. The linker's --wrap sends every call of evfw_bind here, so no operation is known by name.
 */
evfw_refusal __real_evfw_bind(const struct evfw_port *port, struct evfw_binding *bindings,
                              size_t count);

static struct {
    uint8_t *descriptor; /* NULL except in a trial run */
    size_t size;
} trial;

/* A binding holds a copy of its span, so the original is found by value. */
static void fit(const struct evfw_binding *binding) {
    const struct evfw_span fitted = {binding->span.address, binding->size};
    for (size_t at = sizeof(struct evfw_header); at + sizeof fitted <= trial.size;
         at += _Alignof(struct evfw_span))
        if (!memcmp(trial.descriptor + at, &binding->span, sizeof fitted)) {
            memcpy(trial.descriptor + at, &fitted, sizeof fitted);
            return;
        }
}

evfw_refusal __wrap_evfw_bind(const struct evfw_port *port, struct evfw_binding *bindings,
                              size_t count) {
    if (!trial.descriptor)
        return __real_evfw_bind(port, bindings, count);
    for (size_t i = 0; i < count; i++)
        fit(&bindings[i]);
    trial.descriptor = NULL;
    return "only a trial";
}

/* Like evfw_run, but first writes into each span the size that the operation derives for it. */
static enum evfw_status run_with_fitted_sizes(const struct evfw_port *port, void *descriptor,
                                              size_t size) {
    trial.descriptor = descriptor, trial.size = size;
    enum evfw_status status = evfw_run(port, descriptor, size);
    bool reached_bind = !trial.descriptor;
    trial.descriptor = NULL;
    return reached_bind ? evfw_run(port, descriptor, size) : status;
}

/* SuperPoint's heads come in either order, so it names one by its role. */
static bool names_an_input(const char *error) {
    return (!strncmp(error, "inputs[", 7) && strstr(error, "]: ")) ||
           !strncmp(error, "logits: ", 8);
}

static void check_answer(const struct evfw_header *header, enum evfw_status status) {
    require(header->status == status, "the header's status is not the one returned");
    require(!header->error[sizeof header->error - 1], "the error text has no end");
    require(!header->error[0] == (status == EVFW_OK), "only a refusal has an error text");
    if (status == EVFW_REJECTED)
        require(names_an_input(header->error), "a rejection does not name an input");
    else
        require(header->rejected == 0, "only a rejection has a value");
}

static enum evfw_isa tier(unsigned choice) {
    static enum evfw_isa tiers[EVFW_ISA_COUNT]; /* CPUID is slow in a virtual machine */
    static unsigned count;
    if (!count)
        for (unsigned isa = 0; isa < EVFW_ISA_COUNT; isa++)
            if (cpu_runs(isa))
                tiers[count++] = isa;
    return tiers[choice % count];
}

struct outcome input_run(struct choices choices, const uint8_t *descriptor, size_t size,
                         parallel_for_fn *parallel_for) {
    const struct evfw_port port = {
        .isa = tier(choices.tier),
        .workers = choices.workers % EVFW_MAX_WORKERS + 1,
        .translate = memory_translate,
        .parallel_for = parallel_for,
    };
    struct evfw_header *copy = malloc(size);
    require(copy, "no memory for the descriptor");
    memcpy(copy, descriptor, size);

    memory_reset(choices.noise_mask, choices.noise_flip);
    struct outcome outcome = {
        .status = choices.keeps_sizes % 2 ? evfw_run(&port, copy, size)
                                          : run_with_fitted_sizes(&port, copy, size),
    };
    if (size >= sizeof *copy) {
        check_answer(copy, outcome.status);
        outcome.opcode = copy->opcode;
        outcome.abi_version = copy->abi_version;
    }
    free(copy);
    return outcome;
}

const struct evfw_capabilities_desc *registry(void) {
    static struct evfw_capabilities_desc reply = {
        .header = {.magic = EVFW_MAGIC,
                   .opcode = EVFW_OP_CAPABILITIES,
                   .abi_version = 1,
                   .size = sizeof reply},
    };
    if (!reply.count)
        require(evfw_run(&(struct evfw_port){.workers = 1}, &reply, sizeof reply) == EVFW_OK,
                "the capability query was refused");
    return &reply;
}

size_t registry_index(struct outcome outcome) {
    const struct evfw_capabilities_desc *list = registry();
    size_t index = 0;
    while (index < list->count && (list->operations[index].opcode != outcome.opcode ||
                                   list->operations[index].abi_version != outcome.abi_version))
        index++;
    require(index < list->count, "an operation ran that the capability query does not list");
    return index;
}
