/* From candidates to the best points. A candidate's fate depends on no worse one, so pixels under
 * the threshold can be left out, and the greedy search can stop when the outputs are full. */
#include "common/floats.h"
#include "common/heap.h"
#include "job.h"

enum { POOLING_ROUNDS = 3 };

static inline struct pixel pixel_of(uint32_t y, uint32_t x, uint32_t bit) {
    return (struct pixel){CELL * x + bit % CELL, CELL * y + bit / CELL};
}

/* How many of a cell's rows or columns come before `edge`. */
static inline uint32_t before(int32_t edge, int32_t cell) {
    const int32_t count = edge - CELL * cell;
    return count < 0 ? 0 : count > CELL ? CELL : count;
}

/* No pixel within `radius` of `centre` stays live. */
static void suppress(const struct superpoint_job *job, struct pixel centre, int32_t radius) {
    const int32_t left = centre.x > radius ? centre.x - radius : 0;
    const int32_t top = centre.y > radius ? centre.y - radius : 0;
    const int32_t right = evfw_min(centre.x + radius + 1, CELL * job->columns);
    const int32_t bottom = evfw_min(centre.y + radius + 1, CELL * job->rows);
    for (int32_t y = top / CELL; CELL * y < bottom; y++) {
        const pixel_set first_column = UINT64_C(0x0101010101010101);
        const pixel_set rows = first_column << CELL * before(top, y) &
                               first_column >> CELL * (CELL - before(bottom, y));
        pixel_set *live = job->live + y * job->columns;
        for (int32_t x = left / CELL; CELL * x < right; x++)
            live[x] &= ~(rows * ((1u << before(right, x)) - (1u << before(left, x))));
    }
}

/* LightGlue's NMS. Afterwards the live pixels are those that it keeps. */
static void pool(struct superpoint_job *job, const struct evfw_port *port) {
    const size_t cells = job->rows * job->columns;
    memset(job->kept, 0, cells * sizeof *job->kept);
    for (uint32_t round = 0; round < POOLING_ROUNDS; round++) {
        const uint64_t traffic = cells * sizeof *job->scores >> 2 * round;
        port->parallel_for(superpoint_find_peaks[job->isa], job, job->rows, traffic);
        for (size_t cell = 0; cell < cells; cell++)
            job->kept[cell] |= job->peaks[cell];
        for (uint32_t y = 0; y < job->rows && round + 1 < POOLING_ROUNDS; y++)
            for (uint32_t x = 0; x < job->columns; x++)
                for (pixel_set left = job->peaks[y * job->columns + x]; left; left &= left - 1)
                    suppress(job, pixel_of(y, x, first_pixel(left)), job->nms_radius);
    }
    job->live = job->kept;
}

/* The best live pixel of a cell, as a key that sorts by score and then against raster order. */
static uint64_t best_key(const struct superpoint_job *job, uint32_t y, uint32_t x) {
    const size_t cell = y * job->columns + x;
    const uint32_t bit = superpoint_best_pixel[job->isa](job->scores[cell], job->live[cell]);
    const struct pixel pixel = pixel_of(y, x, bit);
    return (uint64_t)float_bits(job->scores[cell][bit]) << 32 |
           ~((uint32_t)pixel.y << 16 | pixel.x);
}

static bool is_clear_of_border(const struct superpoint_job *job, struct pixel pixel) {
    return pixel.x >= job->border && pixel.x + job->border < CELL * job->columns &&
           pixel.y >= job->border && pixel.y + job->border < CELL * job->rows;
}

/* The queue is a heap with one key for each cell. A key whose pixel has been suppressed is too
 * high, and is corrected when it comes to the top. */
static void take_best(struct superpoint_job *job, uint32_t radius) {
    size_t size = 0;
    for (uint32_t y = 0; y < job->rows; y++)
        for (uint32_t x = 0; x < job->columns; x++)
            if (job->live[y * job->columns + x])
                job->queue[size++] = best_key(job, y, x);
    struct heap heap = heap_of(job->queue, size);

    while (heap.count && job->count < job->capacity) {
        const struct pixel pixel = {(uint16_t)~heap.keys[0], (uint16_t)(~heap.keys[0] >> 16)};
        const uint32_t y = pixel.y / CELL, x = pixel.x / CELL, cell = y * job->columns + x;
        const uint32_t bit = pixel.y % CELL * CELL + pixel.x % CELL;
        if (job->live[cell] >> bit & 1) {
            job->live[cell] ^= (pixel_set)1 << bit;
            if (radius)
                suppress(job, pixel, radius);
            if (is_clear_of_border(job, pixel)) {
                job->out_points[2 * job->count] = pixel.x;
                job->out_points[2 * job->count + 1] = pixel.y;
                job->out_scores[job->count] = job->scores[cell][bit];
                job->chosen[job->count++] = pixel;
            }
        }
        if (job->live[cell])
            heap_replace_greatest(&heap, best_key(job, y, x));
        else
            heap_take(&heap);
    }
}

void superpoint_select(struct superpoint_job *job, const struct evfw_port *port) {
    const bool is_greedy = job->profile == SUPERPOINT_MAGICLEAP_DEMO_V1;
    if (!is_greedy && job->nms_radius)
        pool(job, port);
    take_best(job, is_greedy ? job->nms_radius : 0);
}
