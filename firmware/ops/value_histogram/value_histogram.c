/* ValueHistogram: validation, the division of work, and the counting. */
#include "binning.h"
#include "common/column/column.h"

enum {
    COPIES = 4,             /* so that a run of one value does not wait on one counter */
    MAX_COPIED_BINS = 2048, /* beyond this, the copies would leave the first-level cache */
};

/* One worker's counts. */
struct tally {
    locate_fn *locate;
    const struct binning *binning;
    uint32_t *counts;
    uint32_t *local; /* counters in scratch, or NULL if they do not fit */
    size_t pitch;    /* between their copies; 0 if there is only one */
    uint32_t *found;
};

/* `counts` holds the result once the tally is closed. */
static struct tally tally_open(enum evfw_isa isa, const struct binning *binning, uint32_t *counts,
                               struct arena *arena) {
    const size_t bins = binning->bins;
    struct tally tally = {
        .locate = value_histogram_locate[isa], .binning = binning, .counts = counts};
    tally.found = arena_take(arena, LOCATE_ROWS * sizeof *tally.found);
    if (bins > VALUE_HISTOGRAM_MAX_LOCAL_BINS) {
        memset(counts, 0, bins * sizeof *counts);
        return tally;
    }
    tally.pitch = bins <= MAX_COPIED_BINS ? bins + 1 : 0;
    const size_t size = ((COPIES - 1) * tally.pitch + bins + 1) * sizeof *tally.local;
    tally.local = memset(arena_take(arena, size), 0, size);
    return tally;
}

static void count_locally(const struct tally *tally, size_t count) {
    const uint32_t *found = tally->found;
    uint32_t *a = tally->local, *b = a + tally->pitch, *c = b + tally->pitch, *d = c + tally->pitch;
    size_t row = 0;
#pragma GCC unroll 2
    for (; row + COPIES <= count; row += COPIES) {
        const size_t w = found[row], x = found[row + 1], y = found[row + 2], z = found[row + 3];
        a[w]++, b[x]++, c[y]++, d[z]++;
    }
    for (; row < count; row++)
        a[found[row]]++;
}

static void count_in_place(const struct tally *tally, size_t count) {
    for (size_t row = 0; row < count; row++)
        if (tally->found[row] < tally->binning->bins)
            tally->counts[tally->found[row]]++;
}

static void tally_add(const struct tally *tally, const uint32_t *values, const uint32_t *mask,
                      size_t count) {
    for (size_t row = 0; row < count; row += LOCATE_ROWS) {
        const size_t rows = evfw_min(count - row, LOCATE_ROWS);
        tally->locate(tally->binning, values + row, mask ? mask + row : NULL, rows, tally->found);
        if (tally->local)
            count_locally(tally, rows);
        else
            count_in_place(tally, rows);
    }
}

static void tally_close(const struct tally *tally) {
    if (!tally->local)
        return;
    const size_t copies = tally->pitch ? COPIES : 1;
    for (size_t bin = 0; bin < tally->binning->bins; bin++) {
        uint32_t total = 0;
        for (size_t copy = 0; copy < copies; copy++)
            total += tally->local[copy * tally->pitch + bin];
        tally->counts[bin] = total;
    }
}

/* Each worker builds, clears and sums tables of its own, which these many rows repay. */
enum { LEAST_ROWS_PER_PART = 4096, LEAST_ROWS_PER_BIN = 4 };

struct job {
    enum evfw_isa isa;
    struct columns columns;
    const uint32_t *bounds;
    bool has_edges;
    uint32_t bins, parts;
    uint32_t *counts, *partials;
};

static void count_part(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    const struct columns *columns = &job->columns;
    uint32_t *counts = part ? job->partials + (part - 1) * job->bins : job->counts;
    struct arena arena = arena_open(scratch);
    struct binning binning;
    if (job->has_edges ? binning_of_edges(&binning, columns->type, job->bins, job->bounds, &arena)
                       : binning_of_domain(&binning, columns->type, job->bins, job->bounds)) {
        const struct tally tally = tally_open(job->isa, &binning, counts, &arena);
        struct column_reader reader;
        column_open(&reader, columns, evfw_split(columns->rows, part, job->parts),
                    evfw_split(columns->rows, part + 1, job->parts), true, &arena);
        for (struct column_run rows; column_next(&reader, &rows);)
            tally_add(&tally, rows.values, rows.mask, rows.count);
        tally_close(&tally);
    } else {
        memset(counts, 0, job->bins * sizeof *counts);
    }
    arena_close(&arena);
}

static void count(const struct evfw_port *port, struct job *job) {
    job->parts = 1;
    if (job->partials) {
        const uint32_t least_rows = LEAST_ROWS_PER_PART + LEAST_ROWS_PER_BIN * job->bins;
        job->parts = evfw_min(port->workers, job->columns.rows / least_rows + 1);
    }
    port->parallel_for(count_part, job, job->parts, columns_traffic(&job->columns, true));
    for (size_t part = 1, bins = job->bins; part < job->parts; part++)
        for (size_t bin = 0; bin < bins; bin++)
            job->counts[bin] += job->partials[(part - 1) * bins + bin];
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor, struct evfw_table table) {
    struct evfw_value_histogram_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    if (desc.source >= BINS_SOURCE_COUNT)
        return "source: must be a domain or edges";
    if (!desc.bins || desc.bins > VALUE_HISTOGRAM_MAX_BINS)
        return "bins: must be 1..2^30-1";
    if (desc.source == BINS_LITERAL_EDGES && desc.bins >= VALUE_HISTOGRAM_MAX_LITERAL_EDGES)
        return "bins: literal edges allow at most 256";

    const uint64_t bins = desc.bins, word = sizeof(uint32_t);
    const uint64_t bounds = desc.source == BINS_PORT_EDGES    ? bins + 1
                            : desc.source == BINS_PORT_DOMAIN ? 2
                                                              : 0;
    const uint64_t partials = bins <= VALUE_HISTOGRAM_MAX_LOCAL_BINS ? EVFW_MAX_WORKERS - 1 : 0;
    struct evfw_binding ports[] = {
        {desc.bounds, bounds * word, word, false, NULL},
        {desc.counts, bins * word, word, true, NULL},
        {desc.workspace, partials * bins * word, word, true, NULL},
    };
    struct job job;
    evfw_refusal refusal = columns_bind(port, &job.columns, &desc.columns, table, ports, 3);
    if (refusal)
        return refusal;

    if (desc.source == BINS_AUTO_DOMAIN) { /* with no finite value, any domain counts nothing */
        const struct column_extent extent = column_extent(port, &job.columns, false);
        desc.literals[0] = extent.least, desc.literals[1] = extent.greatest;
    }
    job.isa = port->isa;
    job.bounds = bounds ? (const uint32_t *)ports[0].memory : desc.literals;
    job.has_edges = desc.source == BINS_LITERAL_EDGES || desc.source == BINS_PORT_EDGES;
    job.bins = desc.bins;
    job.counts = (uint32_t *)ports[1].memory;
    job.partials = (uint32_t *)ports[2].memory;
    count(port, &job);
    return NULL;
}

const struct evfw_operation evfw_value_histogram = {.abi_version = 1,
                                                    .descriptor_size =
                                                        sizeof(struct evfw_value_histogram_desc),
                                                    .run_with_table = run};
