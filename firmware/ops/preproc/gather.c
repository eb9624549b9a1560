#include "preproc/gather.h"

struct gather_program gather_plan(const struct columns *columns, const struct source_plane *plane,
                                  const struct row_kernels *kernels, struct arena *arena) {
    const size_t taps = columns->tap_count, pixel_bytes = plane->pixel_bytes;
    const unsigned shift = plane->x_shift;
    const int16_t *sources = columns->sources;
    const int window_pixels = (int)(kernels->gather_window / pixel_bytes);
    const size_t last_window =
        plane->row_bytes - evfw_min(plane->row_bytes, kernels->gather_window);
    struct gather_step *steps = arena_take(arena, (taps + 1) * sizeof *steps);
    uint8_t *indices = take_row(arena, taps, 1);

    size_t step_count = 0;
    for (size_t first = 0, end; first < taps; first = end) {
        /* Taps mostly rise, but a pixel's first may be left of the last pixel's last. */
        int low = sources[first] >> shift, high = low;
        size_t limit = evfw_min(taps, first + kernels->gather_width);
        for (end = first + 1; end < limit; end++) {
            int pixel = sources[end] >> shift;
            if (pixel - low >= window_pixels || high - pixel >= window_pixels)
                break;
            low = pixel < low ? pixel : low;
            high = pixel > high ? pixel : high;
        }
        size_t window = evfw_min((size_t)low * pixel_bytes, last_window);
        for (size_t tap = first; tap < end; tap++)
            indices[tap] = (uint8_t)((size_t)(sources[tap] >> shift) * pixel_bytes - window);
        steps[step_count++] = (struct gather_step){(uint16_t)window, (uint16_t)first};
    }
    steps[step_count] = (struct gather_step){0, (uint16_t)taps};
    return (struct gather_program){steps, step_count, indices, plane->pixel_bytes};
}
