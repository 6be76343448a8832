/* Numbers and matrices with a tangent, so that one piece of code gives a value or its derivative.
 *
 * `dual` is always a constant. Where it is 0 no tangent is stored, and the compiler drops the work.
 */
#include "common.h"

typedef struct {
    vec value, tangent;
} Dual;

typedef struct {
    float *value, *tangent; /* An operand with no tangent is constant. A result may lack either. */
    count row;
} Matrix;

INLINE Dual constant(float x) { return (Dual){filled(x), {0}}; }

INLINE Dual plus(Dual a, Dual b) { return (Dual){a.value + b.value, a.tangent + b.tangent}; }

INLINE Dual minus(Dual a, Dual b) { return (Dual){a.value - b.value, a.tangent - b.tangent}; }

INLINE Dual scaled(Dual a, vec factor) { return (Dual){a.value * factor, a.tangent * factor}; }

INLINE Dual times(Dual a, Dual b) {
    return (Dual){a.value * b.value, a.tangent * b.value + a.value * b.tangent};
}

/* The sum of the lanes times `factor`, in every lane. */
INLINE Dual summed(Dual a, float factor) {
    return (Dual){filled(factor * total_of(a.value)), filled(factor * total_of(a.tangent))};
}

INLINE Dual inverse_root(Dual a) { /* of one number in every lane */
    const float root = 1 / sqrtf(a.value[0]);
    return (Dual){filled(root), -0.5f * root * root * root * a.tangent};
}

INLINE Dual sigmoid(Dual a) {
    const vec value = 1 / (1 + exponential(-larger(filled(FLOOR), a.value)));
    return (Dual){value, value * (1 - value) * a.tangent};
}

INLINE Dual load(Matrix m, count i, count j, int dual) {
    const count place = i * m.row + j;
    return (Dual){AT(m.value + place), dual && m.tangent ? AT(m.tangent + place) : (vec){0}};
}

INLINE void store(Matrix m, count i, count j, Dual x, int dual) {
    AT(m.value + i * m.row + j) = x.value;
    if (dual) AT(m.tangent + i * m.row + j) = x.tangent;
}

/* The part of a number that the caller asked for. */
INLINE vec wanted(Dual x, int dual) { return dual ? x.tangent : x.value; }

/* A result of which only that part is computed. */
INLINE Matrix result(float *out, count row, int dual) {
    return dual ? (Matrix){0, out, row} : (Matrix){out, 0, row};
}

INLINE Matrix from(Matrix m, count i, count j) {
    const count place = i * m.row + j;
    return (Matrix){m.value ? m.value + place : 0, m.tangent ? m.tangent + place : 0, m.row};
}

enum { ADD = 1, TRANSPOSED = 2 };

/* c = a b, or c += a b; or the same with the transpose of a. */
static void multiply(Matrix c, Matrix a, Matrix b, count rows, count columns, count depth, int how) {
    const count down = how & TRANSPOSED ? 1 : a.row, across = how & TRANSPOSED ? a.row : 1;
    const int add = how & ADD;
    if (c.value) product(c.value, c.row, a.value, down, across, b.value, b.row, rows, columns, depth, add);
    if (!c.tangent) return;
    product(c.tangent, c.row, a.value, down, across, b.tangent, b.row, rows, columns, depth, add);
    if (a.tangent)
        product(c.tangent, c.row, a.tangent, down, across, b.value, b.row, rows, columns, depth, 1);
}

static void transpose(Matrix out, Matrix in, count rows, count columns) {
    for (int plane = 0; plane < (out.tangent ? 2 : 1); plane++) {
        float *restrict to = plane ? out.tangent : out.value;
        const float *restrict source = plane ? in.tangent : in.value;
        for (count i = 0; i < rows; i++)
            _Pragma("GCC unroll 8") for (count j = 0; j < columns; j++)
                to[j * out.row + i] = source[i * in.row + j];
    }
}
