/* Divides the levels among the workers, and joins what they find into one list. */
#include "job.h"

static struct area area_of(const struct box_job *job, uint32_t index, uint32_t part) {
    const struct level *level = &job->levels[index];
    const uint32_t parts = job->port->workers;
    const uint32_t side = level->rows > 1 ? level->rows : level->columns;
    const uint32_t start = evfw_split(side, part, parts), end = evfw_split(side, part + 1, parts);
    return level->rows > 1 ? (struct area){start, end, 0, level->columns}
                           : (struct area){0, 1, start, end};
}

/* Each area has room for all of its anchors. */
static candidate *room_of(const struct box_job *job, uint32_t index, struct area area) {
    const struct level *level = &job->levels[index];
    const uint32_t cell = area.top * level->columns + area.left;
    const uint32_t anchor = level->first_anchor + cell * job->desc.levels[index].anchors;
    return job->candidates + anchor * candidates_per_anchor(&job->desc);
}

static void search_part(const void *shared, uint32_t part, void *scratch) {
    struct box_job *job = *(struct box_job *const *)shared;
    for (uint32_t index = 0; index < job->desc.level_count; index++) {
        const struct area area = area_of(job, index, part);
        if (area.top == area.bottom || area.left == area.right)
            continue;
        mark_cells(job, index, area);
        job->levels[index].found[part] =
            score_cells[job->port->isa](job, index, area, room_of(job, index, area), scratch);
    }
}

/* `from` is not before `to`. */
static candidate *move_down(candidate *to, const candidate *from, size_t count) {
    while (count--)
        *to++ = *from++;
    return to;
}

static candidate *keep_best(candidate *first, size_t count, size_t most) {
    struct heap ranking = heap_of(first, count);
    for (size_t i = 0; i < most; i++)
        heap_take(&ranking);
    return move_down(first, first + ranking.count, most);
}

struct ranking find_candidates(struct box_job *job) {
    const struct evfw_box_decode_desc *desc = &job->desc;
    uint64_t bytes = 0;
    for (uint32_t index = 0; index < desc->level_count; index++)
        bytes += job->heads[desc->levels[index].scores.head].tensor.size;
    job->port->parallel_for(search_part, &job, job->port->workers, bytes);

    candidate *end = job->candidates;
    for (uint32_t index = 0; index < desc->level_count; index++) {
        candidate *first = end;
        for (uint32_t part = 0; part < job->port->workers; part++)
            end = move_down(end, room_of(job, index, area_of(job, index, part)),
                            job->levels[index].found[part]);
        if (desc->coding == CODING_PROPOSALS && (size_t)(end - first) > desc->capacity)
            end = keep_best(first, (size_t)(end - first), desc->capacity);
    }
    size_t count = (size_t)(end - job->candidates);
    if (count > job->anchor_count) { /* only where an anchor gives several */
        keep_best(job->candidates, count, job->anchor_count);
        count = job->anchor_count;
    }
    return (struct ranking){heap_of(job->candidates, count), count};
}
