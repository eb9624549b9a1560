/* SimorDepth: validation, and the division of work. */
#include "common/floats.h"

#include "common/operation.h"
#include "descriptor.h"
#include "row.h"

enum { Y, U, V, DISPARITY, BF, PROJECTION, RGB, DEPTH, XYZ, PORTS };

struct calibration {
    float bf, f, cx, cy;
};

struct job {
    simor_row_fn *make_row;
    const struct evfw_binding *ports;
    struct calibration camera;
    uint32_t width, height, parts;
};

static void make_rows(const void *argument, uint32_t part, void *scratch) {
    const struct job *job = argument;
    const struct evfw_binding *ports = job->ports;
    struct simor_row row = {
        .width = job->width,
        .bf_times_32 = job->camera.bf * 32.0f,
        .inverse_f = 1.0f / job->camera.f,
        .cx = job->camera.cx,
        .z = scratch,
    };
    uint32_t end = evfw_split(job->height, part + 1, job->parts);
    for (uint32_t index = evfw_split(job->height, part, job->parts); index < end; index++) {
        size_t pixel = index * row.width, sample = index / 2 * (row.width / 2);
        row.y = ports[Y].memory + pixel;
        row.u = ports[U].memory + sample;
        row.v = ports[V].memory + sample;
        row.disparity = (const uint16_t *)ports[DISPARITY].memory + pixel;
        row.rgb = ports[RGB].memory + 3 * pixel;
        row.depth = (uint16_t *)ports[DEPTH].memory + pixel;
        row.xyz = (float *)ports[XYZ].memory + 3 * pixel;
        row.below_centre = (float)index - job->camera.cy;
        job->make_row(&row);
    }
}

/* The host may be rewriting it, so what is checked and used is this one copy. */
static struct calibration read_calibration(const struct evfw_binding *ports) {
    const volatile float *bf = (const volatile float *)ports[BF].memory;
    const volatile float *projection = (const volatile float *)ports[PROJECTION].memory;
    return (struct calibration){bf[0], projection[0], projection[1], projection[2]};
}

static evfw_refusal check_calibration(struct calibration camera, void *descriptor) {
    if (!is_finite(camera.bf) || camera.bf <= 0)
        return evfw_reject(descriptor, "inputs[4][0]: bf must be positive and finite", camera.bf);
    if (!is_finite(camera.f) || camera.f <= 0)
        return evfw_reject(descriptor, "inputs[5][0]: projection's f must be positive and finite",
                           camera.f);
    if (!is_finite(camera.cx))
        return evfw_reject(descriptor, "inputs[5][1]: projection's cx must be finite", camera.cx);
    if (!is_finite(camera.cy))
        return evfw_reject(descriptor, "inputs[5][2]: projection's cy must be finite", camera.cy);
    return NULL;
}

static evfw_refusal run(const struct evfw_port *port, void *descriptor) {
    struct evfw_simor_depth_desc desc;
    memcpy(&desc, descriptor, sizeof desc);
    if (desc.width < SIMOR_MIN_SIDE || desc.width > SIMOR_MAX_WIDTH || desc.width % 2)
        return "width: must be even and 8..2048";
    if (desc.height < SIMOR_MIN_SIDE || desc.height > SIMOR_MAX_HEIGHT || desc.height % 2)
        return "height: must be even and 8..1536";

    const uint32_t pixels = desc.width * desc.height;
    struct evfw_binding ports[PORTS] = {
        [Y] = {desc.y, pixels, 1, false, NULL},
        [U] = {desc.u, pixels / 4, 1, false, NULL},
        [V] = {desc.v, pixels / 4, 1, false, NULL},
        [DISPARITY] = {desc.disparity, pixels * sizeof(uint16_t), 2, false, NULL},
        [BF] = {desc.bf, sizeof(float), 4, false, NULL},
        [PROJECTION] = {desc.projection, 3 * sizeof(float), 4, false, NULL},
        [RGB] = {desc.rgb, pixels * 3, 1, true, NULL},
        [DEPTH] = {desc.depth, pixels * sizeof(uint16_t), 2, true, NULL},
        [XYZ] = {desc.xyz, pixels * 3 * sizeof(float), 4, true, NULL},
    };
    evfw_refusal refusal = evfw_bind(port, ports, PORTS);
    if (refusal)
        return refusal;

    const struct job job = {
        .make_row = simor_row[port->isa],
        .ports = ports,
        .camera = read_calibration(ports),
        .width = desc.width,
        .height = desc.height,
        .parts = port->workers,
    };
    if ((refusal = check_calibration(job.camera, descriptor)))
        return refusal;
    uint64_t traffic = 0;
    for (size_t i = 0; i < PORTS; i++)
        traffic += ports[i].size;
    port->parallel_for(make_rows, &job, job.parts, traffic);
    return NULL;
}

const struct evfw_operation evfw_simor_depth = {
    .abi_version = 1, .descriptor_size = sizeof(struct evfw_simor_depth_desc), .run = run};
