/* Reads and screens a level's fields, wherever their values lie. */
#include "job.h"

static void read_adjacent(const struct box_job *job, const struct head *head,
                          const uint32_t cell[2], uint32_t first, uint32_t count, float *values) {
    if (job->desc.is_transposed)
        head_read_across(head, cell[Y], first, cell[X], count, values);
    else
        head_read(head, cell[Y], cell[X], first, count, values);
}

void read_any_field(const struct box_job *job, const struct evfw_box_field *field,
                    const struct place *place, uint32_t count, float *values) {
    const struct head *head = &job->heads[field->head];
    const uint32_t first = field->first + place->anchor * field->anchor_step;
    if (field->step == 1)
        read_adjacent(job, head, place->cell, first, count, values);
    else
        for (uint32_t k = 0; k < count; k++)
            read_adjacent(job, head, place->cell, first + k * field->step, 1, values + k);
}

/* Every stored value that is at least `least` has a key above `below`. False if none is less. */
static bool set_bound(struct screen *screen, const struct head *head, float least) {
    const struct tensor *tensor = &head->tensor;
    screen->stored_as = tensor_stored_as(tensor);
    screen->end = tensor->memory + tensor->size;
    if (tensor->type == TENSOR_INT8) {
        int32_t below = INT8_MIN - 1;
        for (int32_t step = 256; step; step /= 2)
            if (below + step <= INT8_MAX && head_dequantize(head, (int8_t)(below + step)) < least)
                below += step;
        screen->below = below;
        return below >= INT8_MIN;
    }
    const int32_t key = float_key(float_bits(least == 0 ? -0.0f : least));
    screen->below = (tensor->type == TENSOR_FLOAT32 ? key : key >> 16) - 1;
    return true;
}

/* Screens what one patch holds of `wanted`, and returns how much that is. */
static struct extent screen_patch(const struct box_job *job, const struct head *head,
                                  struct screen *screen, const uint32_t cell[2], uint32_t channel,
                                  struct extent wanted) {
    const bool is_transposed = job->desc.is_transposed;
    struct patch patch;
    head_patch(head, cell[Y], is_transposed ? channel : cell[X], is_transposed ? cell[X] : channel,
               &patch);
    const struct extent left =
        is_transposed ? (struct extent){1, patch.left.channels, patch.left.pixels} : patch.left;
    const struct extent taken = {evfw_min(wanted.rows, left.rows),
                                 evfw_min(wanted.pixels, left.pixels),
                                 evfw_min(wanted.channels, left.channels)};
    screen->grid = patch.grid;
    screen->extent = taken;
    if (is_transposed) { /* each channel is a row of its own, and all mark the same cells */
        screen->grid.row_step = patch.grid.pixel_step;
        screen->grid.pixel_step = patch.grid.channel_step;
        screen->extent = (struct extent){taken.channels, taken.pixels, 1};
        screen->marks_per_row = 0;
    }
    screen_cells[job->port->isa](screen);
    return taken;
}

static void screen_channels(const struct box_job *job, const struct level *level, struct area area,
                            const struct head *head, struct screen *screen, uint32_t channel,
                            uint32_t count) {
    struct extent taken = {0};
    for (const uint32_t end = channel + count; channel < end; channel += taken.channels)
        for (uint32_t y = area.top; y < area.bottom; y += taken.rows)
            for (uint32_t x = area.left; x < area.right; x += taken.pixels) {
                screen->marks = job->marks + level->first_cell + y * level->columns + x;
                screen->marks_per_row = level->columns;
                const struct extent wanted = {area.bottom - y, area.right - x, end - channel};
                taken = screen_patch(job, head, screen, (uint32_t[]){x, y}, channel, wanted);
            }
}

void mark_cells(const struct box_job *job, uint32_t index, struct area area) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    const struct evfw_box_level *fields = &desc->levels[index];
    const struct level *level = &job->levels[index];
    /* No score exceeds its objectness. Without one, a softmax has no bound on a single value. */
    const struct evfw_box_field *field =
        desc->has_objectness ? &fields->objectness : &fields->scores;
    const struct head *head = &job->heads[field->head];
    struct screen screen;
    const bool is_screened = (desc->has_objectness || desc->activation != ACTIVATION_SOFTMAX) &&
                             desc->least_raw > -INFINITY &&
                             set_bound(&screen, head, desc->least_raw);
    memset(job->marks + level->first_cell + area.top * level->columns + area.left, !is_screened,
           (area.bottom - area.top) * (area.right - area.left));
    if (!is_screened)
        return;

    uint32_t first = field->first, count = 1, runs = fields->anchors;
    if (!desc->has_objectness) {
        first += first_class(desc) * field->step;
        count += (class_count(desc) - 1) * field->step;
    }
    if (count == field->anchor_step) {
        count *= runs;
        runs = 1;
    }
    for (uint32_t run = 0; run < runs; run++)
        screen_channels(job, level, area, head, &screen, first + run * field->anchor_step, count);
}
