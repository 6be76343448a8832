/* The functions of kernels.py for a CPU, in float32. native.py compiles and calls them.
 *
 * A block of logits is made, turned into residuals and used while it is still in cache. Every
 * matrix is row-major. The caller pads the width to a multiple of 16, and the vocabulary and the
 * rows to multiples of 48, with zeros, so that all tiles are whole.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX512F__ /* A tile's sums fill three quarters of the registers. */
#define LANES 16
#define MOST_VECTORS 4
#define SCORE_VECTORS 3
#else
#define LANES 8
#define MOST_VECTORS 2
#define SCORE_VECTORS 2
#endif
#define TILE_ROWS 6
#define PANEL 16
#define FLOOR -60.0f /* of an exponent: smaller results would make slow, subnormal products */
#define SPAN 96 /* tokens whose embeddings stay in the first cache */
#define EACH(i, end) _Pragma("GCC unroll 6") for (int i = 0; i < (end); i++)
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef int64_t count;

typedef struct {
    count rows, width, vocabulary, padded, block; /* block: the rows of each scratch matrix */
    const float *weight;
    const int64_t *tokens;      /* the targets are these, */
    const float *distributions; /* or else these, which are not padded */
    float *normalizer, *for_hidden, *for_embedding, *scratch;
} Head;

INLINE vec filled(float x) { return x - (vec){0}; }

INLINE vec larger(vec a, vec b) { /* b, if either is NaN */
    ivec first = a > b;
    return (vec)(((ivec)a & first) | ((ivec)b & ~first));
}

INLINE float total_of(vec x) {
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) total += x[lane];
    return total;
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

/* One tile of c = a b, or of c += a b, of `vectors` vectors a row. Entry (i, k) of a lies at
 * a[i * down + k * across], and vector j of row k of b at b[k * b_row + j * b_next]. */
INLINE void tile(float *c, count c_row, const float *a, count down, count across, const float *b,
                 count b_row, count b_next, count depth, int add, int vectors) {
    vec sums[TILE_ROWS][MOST_VECTORS];
    EACH(i, TILE_ROWS) EACH(j, vectors) sums[i][j] = add ? AT(c + i * c_row + j * LANES) : (vec){0};
    for (count k = 0; k < depth; k++, a += across, b += b_row) {
        vec row[MOST_VECTORS];
        EACH(j, vectors) row[j] = AT(b + j * b_next);
        EACH(i, TILE_ROWS) EACH(j, vectors) sums[i][j] += a[i * down] * row[j];
    }
    EACH(i, TILE_ROWS) EACH(j, vectors) AT(c + i * c_row + j * LANES) = sums[i][j];
}

/* Scratch rows are a cache line longer than they need be, to spread them over the cache's sets. */
INLINE count pitch(const Head *head) { return head->padded + PANEL; }

/* out = h Eᵀ, for Eᵀ stored as (padded / 16, depth, 16). */
static void score(const Head *head, float *out, const float *h, count rows, const float *panels,
                  count depth) {
    for (count v = 0; v < head->padded; v += SCORE_VECTORS * LANES)
        for (count i = 0; i < rows; i += TILE_ROWS)
            tile(out + i * pitch(head) + v, pitch(head), h + i * depth, depth, 1, panels + v * depth,
                 PANEL, LANES < PANEL ? LANES : PANEL * depth, depth, 0, SCORE_VECTORS);
}

/* `spread`, for the tokens from v and the columns from d. */
INLINE void spread_part(const Head *head, const float *block, count first, count rows,
                        const float *embedding, const float *weighted, count v, count d,
                        int vectors) {
    const count width = head->width, row = pitch(head);
    const count span = head->padded - v < SPAN ? head->padded - v : SPAN;
    for (count i = 0; i < rows; i += TILE_ROWS)
        tile(head->for_hidden + (first + i) * width + d, width, block + i * row + v, row, 1,
             embedding + v * width + d, width, LANES, span, 1, vectors);
    for (count u = v; u < v + span; u += TILE_ROWS)
        tile(head->for_embedding + u * width + d, width, block + u, 1, row,
             weighted + first * width + d, width, LANES, rows, 1, vectors);
}

/* for_hidden += R E and for_embedding += Rᵀ h, for the block R of the rows from `first`. */
static void spread(const Head *head, const float *block, count first, count rows,
                   const float *embedding, const float *weighted) {
    for (count v = 0; v < head->padded; v += SPAN)
        for (count d = 0, taken; d < head->width; d += taken * LANES) {
            count left = (head->width - d) / LANES; /* A tile of one vector is slow. */
            taken = left <= MOST_VECTORS ? left : MOST_VECTORS - (left == MOST_VECTORS + 1);
            EACH(j, MOST_VECTORS) if (taken == j + 1)
                spread_part(head, block, first, rows, embedding, weighted, v, d, j + 1);
        }
}

INLINE void fill_padding(const Head *head, float *row, float value) {
    for (count v = head->vocabulary; v < head->padded; v++) row[v] = value;
}

/* row = scale * row - X[n] */
INLINE void make_residual(const Head *head, float *restrict row, float scale, count n) {
    if (head->tokens) {
        for (count v = 0; v < head->padded; v += LANES) AT(row + v) *= scale;
        row[head->tokens[n]] -= 1;
    } else {
        const float *restrict target = head->distributions + n * head->vocabulary;
        for (count v = 0; v < head->vocabulary; v++) row[v] = scale * row[v] - target[v];
    }
    fill_padding(head, row, 0);
}

INLINE float matched_logit(const Head *head, const float *logits, count n) {
    if (head->tokens) return logits[head->tokens[n]];
    const float *target = head->distributions + n * head->vocabulary;
    vec even = {0}, odd = {0};
    count v = 0;
    for (; v + 2 * LANES <= head->vocabulary; v += 2 * LANES) {
        even += AT(logits + v) * AT(target + v);
        odd += AT(logits + v + LANES) * AT(target + v + LANES);
    }
    float total = total_of(even + odd);
    for (; v < head->vocabulary; v++) total += logits[v] * target[v];
    return total;
}

INLINE float top_of(const Head *head, const float *row) {
    vec tops[3] = {AT(row), AT(row), AT(row)};
    for (count v = 0; v < head->padded; v += 3 * LANES)
        for (int part = 0; part < 3; part++)
            tops[part] = larger(tops[part], AT(row + v + part * LANES));
    vec tops_of_lanes = larger(larger(tops[0], tops[1]), tops[2]);
    float top = tops_of_lanes[0];
    for (int lane = 1; lane < LANES; lane++) top = fmaxf(top, tops_of_lanes[lane]);
    return top;
}

/* Replace a row of logits by exp(logit - top), and return their sum. */
INLINE float exponentiate(const Head *head, float *row, float top) {
    vec totals = {0};
    for (count v = 0; v < head->padded; v += LANES)
        totals += AT(row + v) = exponential(AT(row + v) - top);
    return total_of(totals);
}

void first_order(const Head *head, const float *hidden, const float *weighted, const float *panels,
                 const float *embedding, float *matched) {
    for (count first = 0; first < head->rows; first += head->block) {
        count used = head->rows - first < head->block ? head->rows - first : head->block;
        count rows = (used + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
        score(head, head->scratch, hidden + first * head->width, rows, panels, head->width);
        for (count n = first; n < first + used; n++) {
            float *row = head->scratch + (n - first) * pitch(head);
            matched[n] = matched_logit(head, row, n);
            fill_padding(head, row, -INFINITY);
            float top = top_of(head, row);
            float total = exponentiate(head, row, top);
            head->normalizer[n] = top + logf(total);
            make_residual(head, row, 1 / total, n);
        }
        spread(head, head->scratch, first, rows, embedding, weighted);
    }
}

/* `first_order` for the targets softmax(latent decoder), which cover the first `known` tokens. */
void factored_first_order(const Head *head, const float *hidden, const float *weighted,
                          const float *panels, const float *embedding, float *matched,
                          const float *latent, const float *decoder_panels, const int64_t *sizes) {
    const count rank = sizes[0], known = sizes[1];
    float *targets = head->scratch + head->block * pitch(head);
    for (count first = 0; first < head->rows; first += head->block) {
        count used = head->rows - first < head->block ? head->rows - first : head->block;
        count rows = (used + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
        score(head, head->scratch, hidden + first * head->width, rows, panels, head->width);
        score(head, targets, latent + first * rank, rows, decoder_panels, rank);
        for (count n = first; n < first + used; n++) {
            float *restrict row = head->scratch + (n - first) * pitch(head);
            float *restrict target = targets + (n - first) * pitch(head);
            for (count v = known; v < head->padded; v++) target[v] = -INFINITY;
            float target_top = top_of(head, target);
            vec masses = {0}, products = {0};
            for (count v = 0; v < head->padded; v += LANES) {
                vec mass = AT(target + v) = exponential(AT(target + v) - target_top);
                masses += mass;
                products += mass * AT(row + v);
            }
            float target_scale = 1 / total_of(masses);
            matched[n] = target_scale * total_of(products);
            fill_padding(head, row, -INFINITY);
            float top = top_of(head, row);
            float total = exponentiate(head, row, top), scale = 1 / total;
            head->normalizer[n] = top + logf(total);
            for (count v = 0; v < head->padded; v += LANES)
                AT(row + v) = scale * AT(row + v) - target_scale * AT(target + v);
            fill_padding(head, row, 0);
        }
        spread(head, head->scratch, first, rows, embedding, weighted);
    }
}

/* `both` is [dh, h] and `both_panels` holds [E, dE]. */
void second_order(const Head *head, const float *hidden, const float *weighted, const float *panels,
                  const float *embedding, const float *both, const float *weighted_step,
                  const float *both_panels, const float *embedding_step, float *target_gradient) {
    float *changes = head->scratch + head->block * pitch(head);
    for (count first = 0; first < head->rows; first += head->block) {
        count used = head->rows - first < head->block ? head->rows - first : head->block;
        count rows = (used + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
        score(head, head->scratch, hidden + first * head->width, rows, panels, head->width);
        score(head, changes, both + first * 2 * head->width, rows, both_panels, 2 * head->width);
        for (count n = first; n < first + used; n++) {
            float *restrict row = head->scratch + (n - first) * pitch(head);
            float *restrict change = changes + (n - first) * pitch(head);
            const float weight = head->weight[n], normalizer = head->normalizer[n];
            if (target_gradient) {
                float *restrict gradient = target_gradient + n * head->vocabulary;
                for (count v = 0; v < head->vocabulary; v++) gradient[v] -= weight * change[v];
            }
            fill_padding(head, row, -INFINITY);
            vec means = {0};
            for (count v = 0; v < head->padded; v += LANES)
                means += AT(change + v) * (AT(row + v) = exponential(AT(row + v) - normalizer));
            float mean = total_of(means);
            for (count v = 0; v < head->padded; v += LANES)
                AT(change + v) = AT(row + v) * (AT(change + v) - mean);
            make_residual(head, row, 1, n);
        }
        spread(head, changes, first, rows, embedding, weighted);
        spread(head, head->scratch, first, rows, embedding_step, weighted_step);
    }
}
