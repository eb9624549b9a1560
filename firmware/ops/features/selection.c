/* A cell gathers twice its quota, and then drops the worse half. So an offer takes constant time
 * on average, whatever the quota and the scores. */
#include "corners.h"

/* A cell is one word: the score to beat, and below it how many corners it holds. */
enum { BAR_SHIFT = 24, COUNT_MASK = (1 << BAR_SHIFT) - 1 };

static const uint16_t *divide_axis(uint32_t pixels, uint32_t parts, struct arena *arena) {
    uint16_t *part_of = arena_take(arena, pixels * sizeof *part_of);
    for (uint32_t pixel = 0; pixel < pixels; pixel++)
        part_of[pixel] = (uint16_t)(pixel * parts / pixels);
    return part_of;
}

struct selection selection_open(const struct evfw_features_desc *desc, corner *corners,
                                struct arena *arena) {
    struct selection selection = {.corners = corners, .capacity = desc->capacity};
    const uint32_t cells = desc->grid_columns * desc->grid_rows;
    if (!cells)
        return selection;
    selection.cell_count = evfw_min(cells, desc->capacity);
    selection.cells = arena_take(arena, selection.cell_count * sizeof *selection.cells);
    memset(selection.cells, 0, selection.cell_count * sizeof *selection.cells);
    selection.quota = desc->capacity / cells;
    selection.richer = desc->capacity % cells;
    selection.columns = desc->grid_columns;
    selection.column_of = divide_axis(desc->width, desc->grid_columns, arena);
    selection.row_of = divide_axis(desc->height, desc->grid_rows, arena);
    return selection;
}

bool selection_wants_row(const struct selection *selection, uint32_t y) {
    if (!selection->cells)
        return selection->count < selection->capacity;
    return selection->row_of[y] * selection->columns < selection->cell_count;
}

static uint32_t quota_of(const struct selection *selection, uint32_t index) {
    return selection->quota + (index < selection->richer);
}

static corner *corners_of(const struct selection *selection, uint32_t index) {
    return selection->corners + 2 * (index * selection->quota + evfw_min(index, selection->richer));
}

static uint32_t count_better(const corner *corners, uint32_t count, uint32_t rank) {
    uint32_t better = 0;
    for (uint32_t i = 0; i < count; i++)
        better += corner_rank(corners[i]) < rank;
    return better;
}

/* Bisects for the worst score that stays. Raster order is kept, and settles the ties.
 * Returns the cell. */
static uint32_t keep_best(corner *corners, uint32_t count, uint32_t quota) {
    uint32_t worst = 0, above = 0;
    for (uint32_t step = (BEST_SCORE + 1) / 2; step; step /= 2) {
        const uint32_t better = count_better(corners, count, worst + step);
        const uint32_t too_few = -(uint32_t)(better < quota);
        worst += step & too_few;
        above ^= (above ^ better) & too_few;
    }
    for (uint32_t i = 0, kept = 0, ties = quota - above; i < count; i++) {
        const corner point = corners[i];
        const bool wins_tie = (corner_rank(point) == worst) & (ties > 0);
        corners[kept] = point;
        kept += (corner_rank(point) < worst) | wins_tie;
        ties -= wins_tie;
    }
    return (BEST_SCORE - worst) << BAR_SHIFT | quota;
}

static void offer_to_cells(const struct selection grid, const corner *corners, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const corner point = corners[i];
        const uint32_t index =
            grid.row_of[corner_y(point)] * grid.columns + grid.column_of[corner_x(point)];
        if (index >= grid.cell_count)
            continue;
        corner *own = corners_of(&grid, index);
        uint32_t cell = grid.cells[index];
        own[cell & COUNT_MASK] = point; /* it stays only if it is counted */
        cell += corner_score(point) > cell >> BAR_SHIFT;
        const uint32_t quota = quota_of(&grid, index);
        grid.cells[index] =
            (cell & COUNT_MASK) < 2 * quota ? cell : keep_best(own, 2 * quota, quota);
    }
}

void selection_offer(struct selection *selection, const corner *corners, uint32_t count) {
    if (selection->cells) {
        offer_to_cells(*selection, corners, count);
        return;
    }
    count = evfw_min(count, selection->capacity - selection->count);
    memcpy(selection->corners + selection->count, corners, count * sizeof *corners);
    selection->count += count;
}

uint32_t selection_close(struct selection *selection) {
    uint32_t total = selection->count;
    for (uint32_t index = 0; index < selection->cell_count; index++) {
        corner *own = corners_of(selection, index);
        const uint32_t quota = quota_of(selection, index);
        uint32_t count = selection->cells[index] & COUNT_MASK;
        if (count > quota)
            count = keep_best(own, count, quota) & COUNT_MASK;
        for (uint32_t i = 0; i < count; i++)
            selection->corners[total++] = own[i];
    }
    return total;
}
