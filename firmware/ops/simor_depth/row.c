/* One row's colours, depths and points. Vectors take what they can, and plain C the rest. */
#include "row.h"

#if defined(__AVX2__) || defined(EVFW_NEON)
#include "row_vector.h"
#define VECTORS_DO(function, row) function(row)
#else
#define VECTORS_DO(function, row) 0
#endif

static uint8_t level(int32_t times_256) {
    int32_t whole = (times_256 + 128) >> 8;
    return (uint8_t)(whole < 0 ? 0 : whole > 255 ? 255 : whole);
}

static void colour(struct simor_row row, size_t first) {
    for (size_t column = first; column < row.width; column++) {
        int32_t y = row.y[column] - 16, u = row.u[column / 2] - 128, v = row.v[column / 2] - 128;
        row.rgb[3 * column] = level(298 * y + 409 * v);
        row.rgb[3 * column + 1] = level(298 * y - 100 * u - 208 * v);
        row.rgb[3 * column + 2] = level(298 * y + 516 * u);
    }
}

static float with_one_nan(float value) {
    return value == value ? value : SIMOR_NAN;
}

static void project(struct simor_row row, size_t first) {
    for (size_t column = first; column < row.width; column++) {
        uint16_t disparity = row.disparity[column];
        float *point = row.xyz + 3 * column;
        if (!disparity) {
            row.depth[column] = 0;
            point[0] = point[1] = point[2] = SIMOR_NAN;
            continue;
        }
        float mm = row.bf_times_32 / disparity, z = mm / 1000.0f;
        float limited = mm < SIMOR_MAX_MILLIMETRES ? mm : SIMOR_MAX_MILLIMETRES;
        row.depth[column] = (uint16_t)(limited + 0.5f);
        point[0] = with_one_nan(((float)(int32_t)column - row.cx) * z * row.inverse_f);
        point[1] = with_one_nan(row.below_centre * z * row.inverse_f);
        point[2] = z;
    }
}

/* The row goes by value, so that the compiler knows that no store changes it. */
void EVFW_TIERED(simor_row)(const struct simor_row *row) {
    colour(*row, VECTORS_DO(colour_vectors, *row));
    project(*row, VECTORS_DO(project_vectors, *row));
}
