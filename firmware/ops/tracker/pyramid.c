/* Halves the images again and again, in bands of rows. */
#include "tracker.h"

enum { TAPS = 3, BAND_ROWS = 64 };

struct halving {
    const struct tracker_kernels *kernels;
    const struct level *from, *to;
    uint8_t *pixels; /* of `to` */
    uint32_t images, bands;
};

static void halve_band(const void *argument, uint32_t index, void *scratch) {
    const struct halving *job = argument;
    const struct level *from = job->from, *to = job->to;
    const uint32_t plane = index / job->bands, band = index % job->bands;
    const uint8_t *source = level_image(from, plane / job->images, plane % job->images);
    uint8_t *destination = job->pixels + plane * level_pixels(to);

    struct arena arena = arena_open(scratch);
    uint16_t *ring[TAPS];
    for (size_t tap = 0; tap < TAPS; tap++)
        ring[tap] = arena_take(&arena, to->width * sizeof **ring);

    const int32_t first = evfw_split(to->height, band, job->bands);
    const int32_t end = evfw_split(to->height, band + 1, job->bands);
    for (int32_t y = first, unfiltered = 0; y < end; y++) {
        const uint16_t *sums[TAPS];
        for (int32_t tap = 0; tap < TAPS; tap++) {
            const int32_t row = clamp_index(2 * y + tap - TAPS / 2, 0, from->height - 1);
            sums[tap] = ring[row % TAPS];
            if (row >= unfiltered) {
                job->kernels->halve_across(source + row * from->width, from->width,
                                           ring[row % TAPS]);
                unfiltered = row + 1;
            }
        }
        job->kernels->halve_down(sums, to->width, destination + y * to->width);
    }
    arena_close(&arena);
}

uint64_t pyramid_plan(struct pyramid *pyramid) {
    uint64_t pixels = 0;
    for (struct level *level = pyramid->levels; level < pyramid->levels + pyramid->top; level++) {
        level[1].width = (level->width + 1) / 2, level[1].height = (level->height + 1) / 2;
        pixels += level_pixels(&level[1]);
    }
    return pixels * FRAMES * pyramid->images;
}

void pyramid_build(struct pyramid *pyramid, uint8_t *workspace, const struct evfw_port *port,
                   const struct tracker_kernels *kernels) {
    const uint32_t images = pyramid->images, planes = FRAMES * images;
    for (struct level *from = pyramid->levels; from < pyramid->levels + pyramid->top; from++) {
        struct level *to = from + 1;
        const uint32_t bands = (to->height + BAND_ROWS - 1) / BAND_ROWS;
        const struct halving job = {kernels, from, to, workspace, images, bands};
        port->parallel_for(halve_band, &job, planes * bands, (uint64_t)planes * level_pixels(from));
        for (size_t frame = 0; frame < FRAMES; frame++) {
            to->frames[frame] = workspace;
            workspace += images * level_pixels(to);
        }
    }
}
