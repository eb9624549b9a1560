/* Histogram: validation, and the division of work. */
#include "common/operation.h"
#include "count.h"
#include "descriptor.h"

enum { PARTIALS = 4, VECTOR_BYTES = 64 };
_Static_assert(EVFW_MAX_WORKERS <= PARTIALS, "the workspace holds a partial for each worker");

typedef uint32_t bins[HISTOGRAM_BINS];

struct job {
    histogram_count_fn *count;
    const uint8_t *image;
    bins *counts;
    bins *partials;
    uint32_t images, pixels, parts;
};

static void count_into(const struct job *job, bins counts, size_t first, size_t count,
                       void *scratch) {
    bins local = {0}; /* the host may be writing to `counts`, so it is never read back */
    job->count(job->image + first, count, local, scratch);
    memcpy(counts, local, sizeof local);
}

static void count_whole_images(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    uint32_t end = evfw_split(job->images, part + 1, job->parts);
    for (size_t image = evfw_split(job->images, part, job->parts); image < end; image++)
        count_into(job, job->counts[image], image * job->pixels, job->pixels, scratch);
}

/* Intervals end on whole vectors, not rows, so wide and tall images divide equally well. */
static void count_intervals(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    uint32_t vectors = job->pixels / VECTOR_BYTES;
    size_t first = evfw_split(vectors, part, job->parts) * VECTOR_BYTES;
    size_t end = evfw_split(vectors, part + 1, job->parts) * VECTOR_BYTES;
    if (part + 1 == job->parts)
        end = job->pixels;
    for (size_t image = 0; image < job->images; image++)
        count_into(job, job->partials[image * PARTIALS + part], image * job->pixels + first,
                   end - first, scratch);
}

static void sum_partials(const struct job *job) {
    for (size_t image = 0; image < job->images; image++) {
        bins total = {0};
        for (size_t part = 0; part < job->parts; part++)
            for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
                total[bin] += job->partials[image * PARTIALS + part][bin];
        memcpy(job->counts[image], total, sizeof total);
    }
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    struct evfw_histogram_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    if (!desc.images)
        return "images: must be positive";
    if (!desc.pixels || desc.pixels > INT32_MAX)
        return "pixels: must be 1..INT32_MAX";

    uint64_t images = desc.images;
    struct evfw_binding ports[] = {
        {desc.image, images * desc.pixels, 1, false, NULL},
        {desc.counts, images * sizeof(bins), 16, true, NULL},
        {desc.workspace, images * PARTIALS * sizeof(bins), 16, true, NULL},
    };
    evfw_refusal refusal = evfw_bind(port, ports, 3);
    if (refusal)
        return refusal;

    struct job job = {
        /* Skylake lowers its clock for wide vectors, and its counting would gain nothing by them.
         */
        .count = histogram_count[port->isa == EVFW_ISA_AVX512 ? EVFW_ISA_AVX2 : port->isa],
        .image = ports[0].memory,
        .counts = (bins *)ports[1].memory,
        .partials = (bins *)ports[2].memory,
        .images = desc.images,
        .pixels = desc.pixels,
        .parts = evfw_min(port->workers, desc.pixels / VECTOR_BYTES),
    };
    uint64_t traffic = desc.image.size + desc.counts.size;
    if (job.parts <= 1 || desc.images >= 4 * port->workers) {
        job.parts = evfw_min(port->workers, desc.images);
        port->parallel_for(count_whole_images, &job, job.parts, traffic);
    } else {
        port->parallel_for(count_intervals, &job, job.parts, traffic);
        sum_partials(&job);
    }
    return NULL;
}

const struct evfw_operation evfw_histogram = {
    .abi_version = 1, .descriptor_size = sizeof(struct evfw_histogram_desc), .run = run};
