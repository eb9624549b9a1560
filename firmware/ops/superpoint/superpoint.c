/* SuperPoint: validation, and the order of its stages. */
#include "common/floats.h"
#include "job.h"

_Static_assert(SUPERPOINT_CELL_BYTES == CELL_PIXELS * sizeof(float) + 3 * sizeof(pixel_set) &&
                   SUPERPOINT_SLOT_BYTES == sizeof(struct pixel),
               "as divide_workspace uses them");

static evfw_refusal check(const struct evfw_super_point_desc *desc) {
    if (desc->profile > SUPERPOINT_MAGICLEAP_DEMO_V1)
        return "profile: unknown";
    if (desc->logits.height > SUPERPOINT_MAX_CELLS || desc->logits.width > SUPERPOINT_MAX_CELLS)
        return "logits: height and width must be at most 512";
    if (desc->logits.channels != SUPERPOINT_LOGITS)
        return "logits.channels: must be 65";
    if (desc->coarse.height != desc->logits.height || desc->coarse.width != desc->logits.width)
        return "coarse: height and width must be those of the logits";
    if (desc->coarse.channels > SUPERPOINT_MAX_DEPTH)
        return "coarse.channels: must be at most 4096";
    if (desc->descriptor_type != TENSOR_INT8 && desc->descriptor_type != TENSOR_BFLOAT16 &&
        desc->descriptor_type != TENSOR_FLOAT32)
        return "descriptor_type: must be int8, bfloat16 or float32";
    if (!desc->capacity || desc->capacity > SUPERPOINT_MAX_CAPACITY)
        return "capacity: must be 1..65536";
    if (desc->nms_radius > SUPERPOINT_MAX_NMS_RADIUS)
        return "nms_radius: must be 0..32";
    if (desc->border > SUPERPOINT_MAX_BORDER)
        return "border: must be 0..2048";
    if (!(desc->threshold >= 0 && desc->threshold <= 1))
        return "threshold: must be 0..1";
    return NULL;
}

/* The demo keeps a score that equals the threshold: it is above the float before that. */
static float floor_of(const struct evfw_super_point_desc *desc) {
    const bool keeps_equal = desc->profile == SUPERPOINT_MAGICLEAP_DEMO_V1 && desc->threshold > 0;
    return keeps_equal ? float_of_bits(float_bits(desc->threshold) - 1) : desc->threshold;
}

/* A cell's total is at least 1, so no score exceeds its power. This is a logarithm of `floor`, too
 * low by far more than the error of `exponential`. */
static float least_gap(float floor) {
    float gap = -128;
    for (float step = 64; step > 0.01f; step /= 2)
        if (exponential(gap + step) < floor * 0.999f)
            gap += step;
    return gap;
}

/* The sum of a cell's values, or 0 if one of them is no probability. */
static float total_probability(const struct head *logits, uint32_t y, uint32_t x) {
    float values[SUPERPOINT_LOGITS], total = 0;
    head_read(logits, y, x, 0, SUPERPOINT_LOGITS, values);
    for (size_t k = 0; k < SUPERPOINT_LOGITS; k++) {
        if (!(values[k] >= 0 && values[k] <= 1.05f))
            return 0;
        total += values[k];
    }
    return total;
}

/* Real logits cost one cell. The bounds leave room for 65 roundings to int8. */
static bool is_after_softmax(const struct head *logits, uint32_t rows, uint32_t columns) {
    for (uint32_t y = 0; y < rows; y++)
        for (uint32_t x = 0; x < columns; x++) {
            const float total = total_probability(logits, y, x);
            if (total < 0.7f || total > 1.3f)
                return false;
        }
    return true;
}

static void divide_workspace(struct superpoint_job *job, void *workspace, size_t cells) {
    job->scores = workspace;
    job->live = (pixel_set *)(job->scores + cells);
    job->kept = job->live + cells;
    job->peaks = job->kept + cells;
    job->chosen = (struct pixel *)(job->peaks + cells);
}

static void decode(const struct evfw_port *port, struct superpoint_job *job) {
    const uint64_t cells = job->rows * job->columns;
    port->parallel_for(superpoint_score_row[job->isa], job, job->rows, cells * sizeof *job->scores);
    superpoint_select(job, port);
    const size_t unused = job->capacity - job->count;
    memset(job->out_points + 2 * job->count, 0, 2 * unused * sizeof(float));
    memset(job->out_scores + job->count, 0, unused * sizeof(float));
    const uint64_t traffic = ((uint64_t)job->capacity + 4 * job->count) * job->descriptor_bytes;
    const uint32_t tasks = (job->capacity + SLOTS_PER_TASK - 1) / SLOTS_PER_TASK;
    port->parallel_for(superpoint_describe[job->isa], job, tasks, traffic);
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    struct evfw_super_point_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    evfw_refusal refusal = check(&desc);
    if (refusal)
        return refusal;

    static const uint8_t itemsizes[] = {
        [TENSOR_INT8] = 1, [TENSOR_BFLOAT16] = 2, [TENSOR_FLOAT32] = 4};
    const uint32_t itemsize = itemsizes[desc.descriptor_type];
    struct superpoint_job job = {
        .isa = port->isa,
        .profile = desc.profile,
        .rows = desc.logits.height,
        .columns = desc.logits.width,
        .depth = desc.coarse.channels,
        .capacity = desc.capacity,
        .nms_radius = desc.nms_radius,
        .border = desc.border,
        .floor = floor_of(&desc),
        .least_gap = least_gap(floor_of(&desc)),
        .descriptor_type = desc.descriptor_type,
        .descriptor_bytes = desc.coarse.channels * itemsize,
    };
    if ((refusal = head_open(&job.logits, &desc.logits)) ||
        (refusal = head_open(&job.coarse, &desc.coarse)))
        return refusal;

    const uint64_t cells = job.rows * job.columns, slots = job.capacity, word = sizeof(float);
    const uint64_t context = cells * SUPERPOINT_CELL_BYTES + slots * SUPERPOINT_SLOT_BYTES;
    enum { LOGITS, COARSE, POINTS, SCORES, DESCRIPTORS, COUNT, WORKSPACE, PORTS };
    struct evfw_binding ports[PORTS] = {
        [LOGITS] = tensor_binding(&job.logits.tensor, &desc.logits.tensor, false),
        [COARSE] = tensor_binding(&job.coarse.tensor, &desc.coarse.tensor, false),
        [POINTS] = {desc.points, slots * 2 * word, word, true, NULL},
        [SCORES] = {desc.scores, slots * word, word, true, NULL},
        [DESCRIPTORS] = {desc.descriptors, slots * job.descriptor_bytes, itemsize, true, NULL},
        [COUNT] = {desc.count, word, word, true, NULL},
        [WORKSPACE] = {desc.workspace, context, sizeof(pixel_set), true, NULL},
    };
    refusal = evfw_bind(port, ports, PORTS);
    if (refusal)
        return refusal;

    job.logits.tensor.memory = ports[LOGITS].memory;
    job.coarse.tensor.memory = ports[COARSE].memory;
    if (is_after_softmax(&job.logits, job.rows, job.columns))
        return evfw_reject(
            descriptor,
            "logits: must be from before softmax, so cells must not all have a sum near 1",
            total_probability(&job.logits, 0, 0));
    job.out_points = (float *)ports[POINTS].memory;
    job.out_scores = (float *)ports[SCORES].memory;
    job.out_descriptors = ports[DESCRIPTORS].memory;
    divide_workspace(&job, ports[WORKSPACE].memory, cells);
    decode(port, &job);
    memcpy(ports[COUNT].memory, &job.count, sizeof job.count);
    return NULL;
}

const struct evfw_operation evfw_super_point = {
    .abi_version = 1, .descriptor_size = sizeof(struct evfw_super_point_desc), .run = run};
