/* What all the kernels share. Every matrix is row-major. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__ /* A tile's sums fill three quarters of the registers. */
#define LANES 16
#define MOST_VECTORS 4
#define UNROLLED _Pragma("GCC unroll 2")
#else
#define LANES 8
#define MOST_VECTORS 2
#define UNROLLED _Pragma("GCC unroll 1") /* With 16 registers, two steps at once spill the sums. */
#endif
#define TILE_ROWS 6
#define PANEL 16
#define FLOOR -60.0f /* of an exponent: smaller results would make slow, subnormal products */
#define EACH(i, end) _Pragma("GCC unroll 6") for (int i = 0; i < (end); i++)
#define AT(pointer) (*(vec *)(pointer))
#define HIDDEN __attribute__((visibility("hidden")))
#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef int64_t count;

INLINE count least(count a, count b) { return a < b ? a : b; }

INLINE count rounded(count n, count multiple) { return (n + multiple - 1) / multiple * multiple; }

/* Where a part begins, when `total` things are shared out in whole multiples. */
INLINE count start_of(count part, count parts, count total, count multiple) {
    return least(total, rounded(total * part / parts, multiple));
}

INLINE vec filled(float x) { return x - (vec){0}; }

INLINE vec chosen(ivec first, vec a, vec b) { return (vec)(((ivec)a & first) | ((ivec)b & ~first)); }

INLINE vec larger(vec a, vec b) { return chosen(a > b, a, b); } /* b, if either is NaN */

INLINE float total_of(vec x) {
    four total = ((four *)&x)[0];
    for (int part = 1; part < LANES / 4; part++) total += ((four *)&x)[part];
    return (total[0] + total[2]) + (total[1] + total[3]);
}

INLINE float top_of(vec x) {
    float top = x[0];
    for (int lane = 1; lane < LANES; lane++) top = top > x[lane] ? top : x[lane];
    return top;
}

/* exp(x) = 2^n exp(r) with |r| <= log(2)/2, where the Taylor series to r^7 is within 1e-8. */
INLINE vec exponential(vec x) {
    x = larger(filled(FLOOR), x);
    vec shifted = x * 1.44269504f + 12582912.0f; /* Adding 1.5 * 2^23 rounds to a whole number. */
    vec n = shifted - 12582912.0f;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f; /* log(2) in two parts */
    vec series = r * (1.0f / 5040) + 1.0f / 720;
    series = (((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f;
    series = (series * r + 1.0f) * r + 1.0f;
    return series * (vec)(((ivec)shifted + 127) << 23);
}

/* Up to six rows of c = a b, or of c += a b, of `vectors` vectors each. Entry (i, k) of a lies at
 * a[i * down + k * across], and vector j of row k of b at b[k * b_row + j * b_next]. */
INLINE void tile(float *c, count c_row, const float *a, count down, count across, const float *b,
                 count b_row, count b_next, count rows, count depth, int add, int vectors) {
    vec sums[TILE_ROWS][MOST_VECTORS];
    count own[TILE_ROWS];
    EACH(i, TILE_ROWS) own[i] = least(i, rows - 1); /* Spare rows repeat the last. */
    EACH(i, TILE_ROWS) EACH(j, vectors)
        sums[i][j] = add ? AT(c + own[i] * c_row + j * LANES) : (vec){0};
    UNROLLED for (count k = 0; k < depth; k++, a += across, b += b_row) {
        vec row[MOST_VECTORS];
        EACH(j, vectors) row[j] = AT(b + j * b_next);
        EACH(i, TILE_ROWS) EACH(j, vectors) sums[i][j] += a[own[i] * down] * row[j];
    }
    EACH(i, TILE_ROWS) EACH(j, vectors) AT(c + own[i] * c_row + j * LANES) = sums[i][j];
}

/* The same for any number of rows and of whole vectors, which lie side by side in b. */
HIDDEN void product(float *c, count c_row, const float *a, count down, count across, const float *b,
             count b_row, count rows, count columns, count depth, int add);

/* Do each part of a job, on as many threads. */
typedef void Work(const void *job, count part);
HIDDEN void in_parts(Work *work, const void *job, count parts);
