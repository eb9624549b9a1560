/* One row's colours, depths and points. Vectors take what they can, and return how many columns
 * that was. Plain C does the rest. */
#include "row.h"
#include "common/simd/simd.h"

#if defined(EVFW_HAS_VECTORS)
/* Multiples of 256 pass through the shift unchanged. Without them, every sum fits in 16 bits:
 * 298 = 256 + 42, 409 = 256 + 153, -208 = -256 + 48 and 516 = 512 + 4. */
static inline size_t colour_vectors(struct simor_row row) {
    /* Volatile, or GCC turns each multiplication into several shifts and additions. */
    static const volatile int16_t weights[] = {42, 153, -100, 48};
    const int16_t y_in_all = weights[0], v_in_r = weights[1];
    const int16_t u_in_g = weights[2], v_in_g = weights[3];
    size_t column = 0;
    for (; column + I16_LANES <= row.width; column += I16_LANES) {
        i16v y = load_u8_as_i16(row.y + column) - 16;
        i16v u = load_u8_twice_as_i16(row.u + column / 2) - 128,
             v = load_u8_twice_as_i16(row.v + column / 2) - 128;
        i16v rest = y_in_all * y + 128;
        i16v r = y + v + ((rest + v_in_r * v) >> 8);
        i16v g = y - v + ((rest + u_in_g * u + v_in_g * v) >> 8);
        i16v b = y + 2 * u + ((rest + 4 * u) >> 8);
        store_three_i16_as_u8(row.rgb + 3 * column, r, g, b);
    }
    return column;
}

/* Two passes: in one, the divisions make too long a chain for a core to overlap its turns. */
static inline size_t project_vectors(struct simor_row row) {
    const size_t end = row.width / LANES * LANES;
    for (size_t column = 0; column < end; column += LANES) {
        /* The second pass's lines arrive while this one divides. */
        for (size_t at = 0; at < 3 * LANES; at += 12)
            __builtin_prefetch(row.xyz + 3 * column + at);
        i32v disparity = load_u16_as_i32(row.disparity + column), is_unknown = disparity == 0;
        f32v mm = row.bf_times_32 / to_f32(disparity);
        i32v depth = truncate_to_i32(clamp_f32(mm, 0, SIMOR_MAX_MILLIMETRES) + 0.5f);
        store_i32_as_u16(row.depth + column, depth & ~is_unknown);
        /* An unknown z is infinite so far, and SIMOR_NAN has all of infinity's bits. */
        store_i32(row.z + column, (i32v)(mm / 1000.0f) | (is_unknown & (i32v)splat_f32(SIMOR_NAN)));
    }
    static const float first_columns[] = {0, 1, 2, 3, 4, 5, 6, 7};
    _Static_assert(sizeof(f32v) <= sizeof first_columns, "wider tiers borrow this one");
    f32v columns = load_f32(first_columns);
    for (size_t column = 0; column < end; column += LANES, columns += (float)LANES) {
        f32v z = load_f32(row.z + column);
        store_three_f32(row.xyz + 3 * column,
                        positive_nans_f32((columns - row.cx) * z * row.inverse_f),
                        positive_nans_f32(row.below_centre * z * row.inverse_f), z);
    }
    return end;
}
#else
#define colour_vectors(row) 0
#define project_vectors(row) 0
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
    colour(*row, colour_vectors(*row));
    project(*row, project_vectors(*row));
}
