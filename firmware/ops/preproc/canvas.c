#include "canvas.h"

#include "columns.h"

enum { MLA_ALIGNMENT = 16 };

static size_t tiled_pixel_bytes(const struct preproc_job *job) {
    return (job->desc.layout == TILED_PAD_TO_16 ? MLA_ALIGNMENT : job->channels) *
           job->element_bytes;
}

static size_t tile_bytes(const struct preproc_job *job, size_t rows, size_t columns) {
    return evfw_round_up(rows * columns * tiled_pixel_bytes(job), MLA_ALIGNMENT);
}

/* One row of tiles. */
static size_t band_bytes(const struct preproc_job *job, size_t rows) {
    uint32_t width = job->desc.canvas_width, tile = job->desc.tile_width;
    return width / tile * tile_bytes(job, rows, tile) + tile_bytes(job, rows, width % tile);
}

size_t canvas_bytes(const struct preproc_job *job) {
    uint32_t height = job->desc.canvas_height, tile = job->desc.tile_height;
    if (!is_tiled(&job->desc))
        return (size_t)height * job->desc.canvas_width * job->channels * job->element_bytes;
    return height / tile * band_bytes(job, tile) + band_bytes(job, height % tile);
}

/* A tile keeps a pixel's low bytes together, then its high bytes. */
static void plan_order(interleave_order order, size_t element_bytes, bool splits_bytes) {
    for (size_t start = 0; start < INTERLEAVE_BLOCK; start += element_bytes)
        for (size_t channel = 0; channel < 3; channel++)
            for (size_t byte = 0; byte < element_bytes; byte++) {
                size_t place = splits_bytes ? 3 * byte + channel : channel * element_bytes + byte;
                order[3 * start + place] = (uint8_t)(64 * channel + start + byte);
            }
}

/* Returns the row's lines: the channels themselves, or `line` with them interleaved. */
static void arrange(const struct canvas *canvas, const uint8_t *const channels[3], size_t count,
                    uint8_t *line, const uint8_t *lines[3]) {
    const struct preproc_job *job = canvas->job;
    if (canvas->planes == job->channels) {
        memcpy(lines, channels, canvas->planes * sizeof *lines);
        return;
    }
    job->kernels.interleave(channels, canvas->order, line, count * job->element_bytes);
    lines[0] = line;
}

void canvas_start(struct canvas *canvas, const struct preproc_job *job, uint8_t *slot,
                  const uint8_t *const padding[3], size_t own_end, struct arena *arena) {
    size_t width = job->desc.canvas_width;
    canvas->job = job;
    canvas->slot = slot;
    canvas->own_end = own_end;
    canvas->planes = job->desc.layout == PLANAR ? job->channels : 1;
    canvas->pixel_bytes = job->channels / canvas->planes * job->element_bytes;
    canvas->line = take_row(arena, width, canvas->pixel_bytes);
    if (is_tiled(&job->desc)) {
        canvas->band_bytes = band_bytes(job, job->desc.tile_height);
        canvas->whole_tiles = width / job->desc.tile_width;
    }
    plan_order(canvas->order, job->element_bytes, is_tiled(&job->desc));

    const uint8_t *lines[3];
    arrange(canvas, padding, width, canvas->line, lines);
    for (size_t plane = 0; plane < canvas->planes; plane++)
        canvas->padding[plane] = memcpy(take_row(arena, width, canvas->pixel_bytes), lines[plane],
                                        width * canvas->pixel_bytes);
}

/* Widens each pixel's channels, or for BF16 its low and then its high bytes, to 16. */
static void pad_channels(const struct preproc_job *job, const uint8_t *source, size_t pixels,
                         uint8_t *out) {
    const size_t channels = job->channels, groups = pixels * job->element_bytes;
    const uint32_t mask = channels == 3 ? 0xFFFFFF : 0xFF;
    for (size_t i = 0; i < groups; i++) {
        uint32_t bytes;
        memcpy(&bytes, source + i * channels, sizeof bytes);
        const uint64_t padded[2] = {bytes & mask, 0};
        memcpy(out + i * MLA_ALIGNMENT, padded, sizeof padded);
    }
}

/* Where one canvas row lies in its row of tiles. */
struct band {
    uint8_t *start;
    size_t rows, row, whole_tile_bytes;
};

static void store_tiled(const struct canvas *canvas, struct band band, uint32_t x, size_t count,
                        const uint8_t *source) {
    const struct preproc_job *job = canvas->job;
    const uint32_t tile_width = job->desc.tile_width;
    while (count) {
        uint32_t tile = x ? x / tile_width : 0, column = x - tile * tile_width;
        size_t columns = evfw_min(tile_width, job->desc.canvas_width - tile * tile_width);
        size_t run = evfw_min(count, columns - column);
        size_t runs = count == job->desc.canvas_width ? canvas->whole_tiles
                      : run == tile_width             ? (uint32_t)count / tile_width
                                                      : 1;
        uint8_t *out = band.start + tile * band.whole_tile_bytes +
                       (band.row * columns + column) * tiled_pixel_bytes(job);
        size_t run_bytes = run * canvas->pixel_bytes;
        if (job->desc.layout == TILED_COMPACT)
            job->kernels.copy_runs(source, run_bytes, runs, out, band.whole_tile_bytes);
        else
            for (size_t i = 0; i < runs; i++)
                pad_channels(job, source + i * run_bytes, run, out + i * band.whole_tile_bytes);
        source += runs * run_bytes;
        x += (uint32_t)(runs * run);
        count -= runs * run;
    }
}

static void clear_tile_filler(const struct preproc_job *job, struct band band) {
    const size_t width = job->desc.canvas_width, tile_width = job->desc.tile_width;
    for (size_t x = 0; x < width; x += tile_width, band.start += band.whole_tile_bytes) {
        size_t used = band.rows * evfw_min(tile_width, width - x) * tiled_pixel_bytes(job);
        memset(band.start + used, 0, evfw_round_up(used, MLA_ALIGNMENT) - used);
    }
}

static void write_tiled_row(const struct canvas *canvas, uint32_t y, size_t x, size_t count,
                            const uint8_t *line) {
    const struct preproc_job *job = canvas->job;
    const uint32_t tile_height = job->desc.tile_height, row = y % tile_height;
    size_t rows = evfw_min(tile_height, job->desc.canvas_height - (y - row));
    struct band band = {canvas->slot + y / tile_height * canvas->band_bytes, rows, row,
                        tile_bytes(job, rows, job->desc.tile_width)};
    const size_t edges[4] = {0, x, x + count, job->desc.canvas_width};
    for (size_t part = 0; part < 3; part++)
        store_tiled(canvas, band, (uint32_t)edges[part], edges[part + 1] - edges[part],
                    part == 1 ? line : canvas->padding[0]);
    if (row + 1 == rows)
        clear_tile_filler(job, band);
}

/* Whether all that a kernel stores beyond its pixels would be written over again by this task. */
static bool has_slack(const struct canvas *canvas, size_t y, size_t x, size_t count) {
    _Static_assert(INTERLEAVE_BLOCK <= ROW_SLACK, "no kernel stores more");
    return x + evfw_round_up(count, ROW_SLACK) <=
           (canvas->own_end - y) * canvas->job->desc.canvas_width;
}

bool canvas_locate_channels(const struct canvas *canvas, size_t y, size_t x, size_t count,
                            uint8_t *channels[3]) {
    const struct evfw_preproc_desc *desc = &canvas->job->desc;
    if (canvas->planes != canvas->job->channels || is_tiled(desc) ||
        !has_slack(canvas, y, x, count))
        return false;
    for (size_t plane = 0; plane < canvas->planes; plane++)
        channels[plane] =
            canvas->slot +
            ((plane * desc->canvas_height + y) * desc->canvas_width + x) * canvas->pixel_bytes;
    return true;
}

void canvas_write_row(const struct canvas *canvas, size_t y, size_t x, size_t count,
                      const uint8_t *const channels[3]) {
    const struct evfw_preproc_desc *desc = &canvas->job->desc;
    const uint8_t *lines[3] = {canvas->line, canvas->line, canvas->line};
    if (is_tiled(desc)) {
        if (count)
            arrange(canvas, channels, count, canvas->line, lines);
        write_tiled_row(canvas, (uint32_t)y, x, count, lines[0]);
        return;
    }
    size_t row_bytes = desc->canvas_width * canvas->pixel_bytes;
    size_t start = x * canvas->pixel_bytes, end = start + count * canvas->pixel_bytes;
    uint8_t *out = canvas->slot + y * row_bytes;
    if (count)
        arrange(canvas, channels, count,
                has_slack(canvas, y, x, count) ? out + start : canvas->line, lines);
    for (size_t plane = 0; plane < canvas->planes;
         plane++, out += desc->canvas_height * row_bytes) {
        if (start)
            memcpy(out, canvas->padding[plane], start);
        if (count && lines[plane] != out + start)
            memcpy(out + start, lines[plane], end - start);
        if (end < row_bytes)
            memcpy(out + end, canvas->padding[plane], row_bytes - end);
    }
}
