/* Squares of 32 by 32 numbers, and their products in bfloat16 with sums in float32.
 *
 * The products run on Intel's matrix units (AMX), or as AMD's dot products of pairs (AVX512-BF16).
 * Intel has those dot products too, but they have not been measured there and are not used.
 */
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIDE 32 /* of a square, which is four tiles of sums or two of factors */
#define STRIP 8 /* rows of a square whose sums stay in vector registers */
#define ROUNDING __attribute__((target("amx-tile,amx-bf16,avx512bf16")))
#define MEMORY_BARRIER __asm__ volatile("" ::: "memory") /* GCC's tile loads do not name memory. */
#define IN_STRIP(i) _Pragma("GCC unroll 8") for (int i = 0; i < STRIP; i++)

/* A square of a factor. Each word holds entries k and k + 16 along the product's depth, and a whole
 * factor is stored as (rows or columns / 32, depth / 32) squares. */
typedef struct { ivec words[SIDE]; } Square;
typedef struct { float at[SIDE][SIDE]; } __attribute__((aligned(64))) Sums;

static enum { NONE, TILES, PAIRS } units;

/* Find out which units there are. Linux lends the matrix units only to a process that asks. */
int bfloat16_units(void) {
    const int pairs = __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
    return units = !syscall(SYS_arch_prctl, 0x1023, 18) ? TILES : pairs ? PAIRS : NONE;
}

ROUNDING static void begin_products(void) {
    static const struct { uint8_t palette[16]; uint16_t bytes[16]; uint8_t rows[16]; } shapes = {
        {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    if (units == TILES) _tile_loadconfig(&shapes);
}

ROUNDING static void end_products(void) {
    if (units == TILES) _tile_release();
}

ROUNDING INLINE void by_tiles(float *c, count c_row, const Square *a, const Square *b,
                              count steps, int add) {
    float *lower = c + LANES * c_row;
    const count bytes = 4 * c_row;
    MEMORY_BARRIER;
    if (add) {
        _tile_loadd(0, c, bytes); _tile_loadd(1, c + LANES, bytes);
        _tile_loadd(2, lower, bytes); _tile_loadd(3, lower + LANES, bytes);
    } else { _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3); }
    for (count k = 0; k < steps; k++) {
        _tile_loadd(4, a[k].words, 64); _tile_loadd(6, b[k].words, 64);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, b[k].words + LANES, 64);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, a[k].words + LANES, 64);
        _tile_dpbf16ps(2, 5, 6); _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, c, bytes); _tile_stored(1, c + LANES, bytes);
    _tile_stored(2, lower, bytes); _tile_stored(3, lower + LANES, bytes);
    MEMORY_BARRIER;
}

ROUNDING static void by_pairs(float *c, count c_row, const Square *a, const Square *b,
                              count steps, int add) {
    for (int top = 0; top < SIDE; top += STRIP, c += STRIP * c_row) {
        __m512 sums[STRIP][2];
        IN_STRIP(i) EACH(half, 2) sums[i][half] = add ? AT(c + i * c_row + half * LANES) : (vec){0};
        for (count k = 0; k < steps; k++)
            for (int pair = 0; pair < LANES; pair++) IN_STRIP(i) {
                const __m512bh left = (__m512bh)_mm512_set1_epi32(a[k].words[top + i][pair]);
                EACH(half, 2) sums[i][half] =
                    _mm512_dpbf16_ps(sums[i][half], left, (__m512bh)b[k].words[half * LANES + pair]);
            }
        IN_STRIP(i) EACH(half, 2) AT(c + i * c_row + half * LANES) = sums[i][half];
    }
}

/* A square of c = a b, or of c += a b. */
ROUNDING INLINE void multiply(float *c, count c_row, const Square *a, const Square *b,
                              count steps, int add) {
    if (units == TILES) by_tiles(c, c_row, a, b, steps, add);
    else by_pairs(c, c_row, a, b, steps, add);
}

/* Round two vectors to their upper halves, and put those side by side. */
INLINE ivec paired(vec first, vec second) {
    return (ivec)_mm512_srli_epi32((__m512i)((ivec)first + 0x8000), 16) |
           (((ivec)second + 0x8000) & -0x10000);
}

INLINE void as_left(Square *to, const Sums *from) {
    for (int i = 0; i < SIDE; i++) to->words[i] = paired(AT(from->at[i]), AT(from->at[i] + LANES));
}

INLINE void as_right(Square *to, const Sums *from) {
    for (int k = 0; k < LANES; k++) EACH(half, 2)
        to->words[half * LANES + k] =
            paired(AT(from->at[k] + half * LANES), AT(from->at[k + LANES] + half * LANES));
}

/* Take the square at (i, j) of a matrix, with zeros past its edges. */
static void take(Sums *to, const float *from, count rows, count columns, count i, count j) {
    const uint32_t inside = (1ull << least(SIDE, columns - j)) - 1;
    for (count k = 0; k < SIDE; k++) EACH(half, 2)
        AT(to->at[k] + half * LANES) = _mm512_maskz_loadu_ps(
            i + k < rows ? inside >> half * LANES : 0, from + (i + k) * columns + j + half * LANES);
}

static void transpose(Sums *square) {
    const ivec lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const __m512i low = (__m512i)(lanes / 2 + lanes % 2 * LANES), high = (__m512i)((ivec)low + 8);
    for (int round = 0; round < 5; round++) { /* Each turns the ten bits of an index by one. */
        const Sums before = *square;
        for (int k = 0; k < SIDE; k++) {
            const vec a = AT(before.at[0] + k * LANES), b = AT(before.at[LANES] + k * LANES);
            AT(square->at[k]) = _mm512_permutex2var_ps(a, low, b);
            AT(square->at[k] + LANES) = _mm512_permutex2var_ps(a, high, b);
        }
    }
}

INLINE void scale_row(float *row, float by) { EACH(half, 2) AT(row + half * LANES) *= by; }
