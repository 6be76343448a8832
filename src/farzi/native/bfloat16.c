/* The first order of head.c, with its three products in bfloat16 (squares.h).
 *
 * The factors of each product are rounded to eight bits. Sums, logits and gradients are float32.
 * Products are so cheap here that the logits are made twice, once for the normalisers and once for
 * the residuals, and never leave the first cache. They are in units of log(2).
 */
#include "common.h"

#if defined(__AVX512F__) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#include "squares.h"

#define SPAN 256 /* tokens, and */
#define BLOCK 256 /* rows, whose residuals are held at once */
#define LOG2_E 1.44269504f
#define ABSENT -1e30f /* the logit of a token that only fills a square */

/* Logits as a product, with the logarithm of each row's sum of exponentials. */
typedef struct {
    Square *left, *right;
    count steps, tokens;
    float *normalizer;
} Softmax;

typedef struct {
    count parts, rows, width, vocabulary;
    const float *hidden, *embedding, *weight;
    const int64_t *tokens; /* The targets are these, */
    const float *latent, *decoder; /* or softmax(latent decoder), over the first `known` tokens. */
    count rank, known;
    float *normalizer, *matched, *for_hidden, *for_embedding;

    count tall, wide, padded; /* the rows, the width and the tokens, in whole squares */
    Softmax model, target;
    Square *table, *weighted, *residuals;
    vec *tops, *totals;
    float *hidden_sums; /* (tall, wide) */
    Sums *table_sums; /* (parts, padded / 32, wide / 32), each transposed */
} Head;

static void pack_tokens(const void *job, count part) {
    const Head *head = job;
    const count end = start_of(part + 1, head->parts, head->padded, SIDE), steps = head->model.steps;
    Sums square;
    for (count v = start_of(part, head->parts, head->padded, SIDE); v < end; v += SIDE) {
        for (count k = 0; k < steps; k++) {
            take(&square, head->embedding, head->vocabulary, head->width, v, k * SIDE);
            as_right(head->table + (k * head->padded + v) / SIDE, &square);
            transpose(&square);
            as_right(head->model.right + v / SIDE * steps + k, &square);
        }
        for (count k = 0; k < head->target.steps; k++) {
            take(&square, head->decoder, v < head->known ? head->rank : 0, head->known, k * SIDE,
                 least(v, head->known));
            as_right(head->target.right + v / SIDE * head->target.steps + k, &square);
        }
    }
}

static void pack_left(const Softmax *softmax, const float *from, count rows, count depth, count n) {
    Sums square;
    for (count k = 0; k < softmax->steps; k++) {
        take(&square, from, rows, depth, n, k * SIDE);
        for (int i = 0; i < SIDE; i++) scale_row(square.at[i], LOG2_E);
        as_left(softmax->left + n / SIDE * softmax->steps + k, &square);
    }
}

static void pack_rows(const Head *head, count n) {
    pack_left(&head->model, head->hidden, head->rows, head->width, n);
    pack_left(&head->target, head->latent, head->rows, head->rank, n);
    Sums square;
    for (count d = 0; d < head->wide; d += SIDE) {
        take(&square, head->hidden, head->rows, head->width, n, d);
        for (int i = 0; i < least(SIDE, head->rows - n); i++)
            scale_row(square.at[i], head->weight[n + i]);
        transpose(&square);
        as_left(head->weighted + (d / SIDE * head->tall + n) / SIDE, &square);
    }
}

/* 2^x, to one part in 10,000. */
INLINE vec power(vec x) {
    const vec f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_scalef_ps(((0.07706704f * f + 0.22764499f) * f + 0.69511679f) * f + 1, x);
}

ROUNDING INLINE void score(Sums *to, const Softmax *softmax, count n, count v) {
    const count steps = softmax->steps;
    multiply(*to->at, SIDE, softmax->left + n / SIDE * steps, softmax->right + v / SIDE * steps,
             steps, 0);
    for (count u = softmax->tokens > v ? softmax->tokens - v : 0; u < SIDE; u++)
        for (int i = 0; i < SIDE; i++) to->at[i][u] = ABSENT;
}

/* Each lane of a row keeps its largest logit so far, and its sum of 2^(logit - largest). */
ROUNDING static void normalize(const Head *head, const Softmax *softmax, count first, count end) {
    Sums logits[SPAN / SIDE];
    for (count n = first; n < end; n++) head->tops[n] = filled(ABSENT), head->totals[n] = (vec){0};
    for (count v = 0; v < softmax->tokens; v += SPAN)
        for (count n = first; n < end; n += SIDE) {
            const count squares = rounded(least(SPAN, softmax->tokens - v), SIDE) / SIDE;
            for (count j = 0; j < squares; j++) score(logits + j, softmax, n, v + j * SIDE);
            for (int i = 0; i < SIDE; i++) {
                vec top = head->tops[n + i];
                for (count j = 0; j < squares; j++)
                    top = _mm512_max_ps(top, _mm512_max_ps(AT(logits[j].at[i]), AT(logits[j].at[i] + LANES)));
                vec total = head->totals[n + i] * power(head->tops[n + i] - top);
                for (count j = 0; j < squares; j++)
                    total += power(AT(logits[j].at[i]) - top) + power(AT(logits[j].at[i] + LANES) - top);
                head->tops[n + i] = top, head->totals[n + i] = total;
            }
        }
    for (count n = first; n < end; n++) {
        const float top = top_of(head->tops[n]);
        softmax->normalizer[n] = top + log2f(total_of(head->totals[n] * power(head->tops[n] - top)));
    }
}

/* Make a square of softmax(logits) - targets, and add its logits times its targets to `totals`. */
ROUNDING INLINE void make_residuals(const Head *head, Sums *square, count n, count v) {
    score(square, &head->model, n, v);
    if (head->latent) {
        Sums targets;
        score(&targets, &head->target, n, v);
        for (int i = 0; i < SIDE; i++) EACH(half, 2) {
            vec *logits = (vec *)square->at[i] + half;
            const vec target = power(AT(targets.at[i] + half * LANES) - head->target.normalizer[n + i]);
            head->totals[n + i] += target * *logits;
            *logits = power(*logits - head->model.normalizer[n + i]) - target;
        }
    } else
        for (int i = 0; i < SIDE; i++) {
            const uint64_t own = n + i < head->rows ? head->tokens[n + i] - v : SIDE;
            if (own < SIDE) head->totals[n + i][0] = square->at[i][own];
            EACH(half, 2) {
                vec *logits = (vec *)square->at[i] + half;
                *logits = power(*logits - head->model.normalizer[n + i]);
            }
            if (own < SIDE) square->at[i][own] -= 1;
        }
}

/* hidden_sums += R E and table_sums += (w h)ᵀ R, for the residuals R of one block and one span. */
ROUNDING static void spread(const Head *head, count part, count n, count rows, count v) {
    const count down = rows / SIDE, across = least(SPAN, head->padded - v) / SIDE;
    const count steps = head->model.steps, wide = head->wide;
    Square *lefts = head->residuals + part * 2 * BLOCK * SPAN / SIDE / SIDE, *rights = lefts + down * across;
    Sums square, *sums = head->table_sums + (part * head->padded + v) / SIDE * steps;
    for (count i = 0; i < down; i++) {
        for (count j = 0; j < across; j++) {
            make_residuals(head, &square, n + i * SIDE, v + j * SIDE);
            as_left(lefts + j, &square), as_right(rights + j * down + i, &square);
        }
        for (count k = 0; k < steps; k++)
            multiply(head->hidden_sums + (n + i * SIDE) * wide + k * SIDE, wide, lefts,
                     head->table + (k * head->padded + v) / SIDE, across, v > 0);
    }
    for (count j = 0; j < across; j++)
        for (count k = 0; k < steps; k++)
            multiply(*sums[j * steps + k].at, SIDE, head->weighted + (k * head->tall + n) / SIDE,
                     rights + j * down, down, 1);
}

ROUNDING static void rows_part(const void *job, count part) {
    const Head own = *(const Head *)job, *head = &own;
    const count first = start_of(part, head->parts, head->tall, SIDE);
    const count end = start_of(part + 1, head->parts, head->tall, SIDE), steps = head->model.steps;
    begin_products();
    for (count n = first; n < end; n += SIDE) pack_rows(head, n);
    normalize(head, &head->model, first, end);
    if (head->latent) normalize(head, &head->target, first, end);
    memset(head->totals + first, 0, sizeof(vec) * (end - first));
    for (count v = 0; v < head->padded; v += SPAN) {
        memset(head->table_sums + (part * head->padded + v) / SIDE * steps, 0,
               4 * least(SPAN, head->padded - v) * head->wide);
        for (count n = first; n < end; n += BLOCK) spread(head, part, n, least(BLOCK, end - n), v);
    }
    end_products();
    for (count n = first; n < least(end, head->rows); n++) {
        head->normalizer[n] = head->model.normalizer[n] / LOG2_E;
        head->matched[n] = total_of(head->totals[n]) / LOG2_E;
        for (count d = 0; d < head->width; d++)
            head->for_hidden[n * head->width + d] = head->weight[n] * head->hidden_sums[n * head->wide + d];
    }
}

static void sum_part(const void *job, count part) {
    const Head *head = job;
    const count end = start_of(part + 1, head->parts, head->padded, SIDE), steps = head->model.steps;
    for (count v = start_of(part, head->parts, head->padded, SIDE); v < end; v += SIDE)
        for (count k = 0; k < steps; k++) {
            Sums *total = head->table_sums + v / SIDE * steps + k;
            for (count other = 1; other < head->parts; other++)
                for (int i = 0; i < SIDE; i++) EACH(half, 2)
                    AT(total->at[i] + half * LANES) +=
                        AT(total[other * head->padded / SIDE * steps].at[i] + half * LANES);
            transpose(total);
            for (count i = 0; i < least(SIDE, head->vocabulary - v); i++)
                memcpy(head->for_embedding + (v + i) * head->width + k * SIDE, total->at[i],
                       4 * least(SIDE, head->width - k * SIDE));
        }
}

/* Share out the memory from `start`, and return where it ends. */
static uintptr_t lay_out(Head *head, uintptr_t start) {
#define PLACE(field, bytes) (head->field = (void *)start, start += (bytes))
    const count tall = head->tall, wide = head->wide, deep = head->target.steps * SIDE;
    PLACE(model.left, 2 * tall * wide), PLACE(model.right, 2 * head->padded * wide);
    PLACE(target.left, 2 * tall * deep), PLACE(target.right, 2 * head->padded * deep);
    PLACE(model.normalizer, 4 * tall), PLACE(target.normalizer, 4 * tall);
    PLACE(table, 2 * head->padded * wide), PLACE(weighted, 2 * tall * wide);
    PLACE(residuals, head->parts * 4 * BLOCK * SPAN);
    PLACE(tops, sizeof(vec) * tall), PLACE(totals, sizeof(vec) * tall);
    PLACE(hidden_sums, 4 * tall * wide), PLACE(table_sums, head->parts * 4 * head->padded * wide);
    return start;
}

/* The arguments are the fields of `Head` before `tall`. Returns 1 if there is no memory. */
int bfloat16_cross_entropy(const void *arguments) {
    Head head = {0};
    memcpy(&head, arguments, offsetof(Head, tall));
    head.tall = rounded(head.rows, SIDE), head.wide = rounded(head.width, SIDE);
    head.padded = rounded(head.vocabulary, SIDE);
    head.model.steps = head.wide / SIDE, head.model.tokens = head.vocabulary;
    head.target.steps = rounded(head.rank, SIDE) / SIDE, head.target.tokens = head.known;
    void *memory = aligned_alloc(sizeof(vec), lay_out(&head, 0));
    if (!memory) return 1;
    lay_out(&head, (uintptr_t)memory);
    in_parts(pack_tokens, &head, head.parts);
    in_parts(rows_part, &head, head.parts);
    in_parts(sum_part, &head, head.parts);
    free(memory);
    return 0;
}

#else
int bfloat16_units(void) { return 0; }
#endif
