#include "input.h"

#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "port.h"
#include "require.h"
#include "sizes.h"

static void check_answer(const struct evfw_header *header, enum evfw_status status) {
    require(header->status == status, "the header's status is not the one returned");
    require(!header->error[sizeof header->error - 1], "the error text has no end");
    require(!header->error[0] == (status == EVFW_OK), "only a refusal has an error text");
    if (status == EVFW_REJECTED)
        require(!strncmp(header->error, "inputs[", 7) && strstr(header->error, "]: "),
                "a rejection does not name an input");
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
