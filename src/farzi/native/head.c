/* The functions of losses/kernels.py, which gives their equations.
 *
 * A block of logits is made, turned into residuals and used while it is still in cache. The tables
 * are first copied with zeros around them, so that all tiles are whole. A bias makes a table one
 * column wider than whole vectors. That lone column would waste a vector of each row, so it is also
 * kept by itself, after the table, where its vectors run along the tokens.
 */
#include "common.h"

#define SCORE_VECTORS (LANES < PANEL ? 2 : 3)
#define WHOLE 48 /* tokens, which fill whole tiles in every product */
#define BLOCK 48 /* rows of logits */
#define SPAN 96 /* tokens whose embeddings stay in the first cache */
#define TOKENS(v) for (count v = 0; v < head->padded; v += LANES)

typedef struct {
    count parts, rows, width, vocabulary;
    const float *hidden, *embedding, *weight;
    const int64_t *tokens; /* The targets are these, */
    const float *distributions; /* or these, */
    const float *latent, *decoder; /* or softmax(latent decoder), over the first `known` tokens. */
    count rank, known;
    const float *hidden_step, *embedding_step; /* These ask for the second order. */
    float *normalizer, *matched, *for_hidden, *for_embedding, *target_gradient;

    count wide, lone, padded, pitch, floats; /* floats: of memory, for each part */
    float *table, *table_step, *panels, *other_panels, *memory;
} Head;

/* The memory of one part. */
typedef struct {
    float *for_table, *logits, *other, *weighted, *for_hidden, *both, *end;
} Scratch;

static Scratch scratch_of(const Head *head, count part) {
    Scratch s = {head->memory + part * head->floats};
    s.logits = s.for_table + head->padded * (head->wide + head->lone);
    s.other = s.logits + BLOCK * head->pitch;
    s.weighted = s.other + (head->latent || head->hidden_step ? BLOCK * head->pitch : 0);
    s.for_hidden = s.weighted + BLOCK * head->wide;
    s.both = s.for_hidden + BLOCK * head->wide;
    s.end = s.both + BLOCK * 2 * head->wide;
    return s;
}

static void copy_padded(const Head *head, float *to, const float *from, count first, count end) {
    memset(to + first * head->wide, 0, 4 * (end - first) * head->wide);
    for (count v = first; v < least(end, head->vocabulary); v++)
        memcpy(to + v * head->wide, from + v * head->width, 4 * head->width);
    for (count v = first; head->lone && v < end; v++)
        to[head->padded * head->wide + v] = to[v * head->wide + head->width - 1];
}

/* Panels are the transpose of a table, stored as (padded / 16, depth, 16). */
INLINE void fill_panel(float *restrict panel, const float *restrict table, const Head *head) {
    for (count d = 0; d < head->width; d++)
        for (int v = 0; v < PANEL; v++) panel[d * PANEL + v] = table[v * head->wide + d];
}

static void pack_part(const void *job, count part) {
    const Head *head = job;
    const count first = start_of(part, head->parts, head->padded, PANEL), width = head->width;
    const count end = start_of(part + 1, head->parts, head->padded, PANEL);
    copy_padded(head, head->table, head->embedding, first, end);
    if (head->hidden_step) copy_padded(head, head->table_step, head->embedding_step, first, end);
    for (count v = first; v < end; v += PANEL) {
        fill_panel(head->panels + v * width, head->table + v * head->wide, head);
        if (head->hidden_step) { /* [E, dE] */
            float *both = head->other_panels + v * 2 * width;
            memcpy(both, head->panels + v * width, 4 * PANEL * width);
            fill_panel(both + PANEL * width, head->table_step + v * head->wide, head);
        }
        for (count d = 0; d < head->rank; d++)
            for (count u = v; u < v + PANEL; u++)
                head->other_panels[v * head->rank + d * PANEL + u - v] =
                    u < head->known ? head->decoder[d * head->known + u] : 0;
    }
}

/* out = h Eᵀ */
static void score(const Head *head, float *out, const float *h, count rows, const float *panels,
                  count depth) {
    const count pitch = head->pitch, next = LANES < PANEL ? LANES : PANEL * depth;
    for (count v = 0; v < head->padded; v += SCORE_VECTORS * LANES) {
        count i = 0;
        for (; i + TILE_ROWS <= rows; i += TILE_ROWS)
            tile(out + i * pitch + v, pitch, h + i * depth, depth, 1, panels + v * depth, PANEL, next,
                 TILE_ROWS, depth, 0, SCORE_VECTORS);
        if (i < rows)
            tile(out + i * pitch + v, pitch, h + i * depth, depth, 1, panels + v * depth, PANEL, next,
                 rows - i, depth, 0, SCORE_VECTORS);
    }
}

/* `spread` for the lone column and three vectors of tokens. The last vector of each row of
 * for_hidden takes partial sums. */
INLINE void spread_lone(const Head *head, const Scratch *s, const float *block, count rows,
                        const float *table, count v) {
    const count wide = head->wide, pitch = head->pitch, column = head->padded * wide + v;
    float *sums = s->for_hidden + head->width - 1;
    const float *weighted = s->weighted + head->width - 1;
    vec own[3], totals[3];
    EACH(j, 3) own[j] = AT(table + column + j * LANES);
    EACH(j, 3) totals[j] = AT(s->for_table + column + j * LANES);
    for (count i = 0; i < rows; i++) {
        vec sum = AT(sums + i * wide);
        EACH(j, 3) {
            const vec residual = AT(block + i * pitch + v + j * LANES);
            sum += residual * own[j], totals[j] += residual * weighted[i * wide];
        }
        AT(sums + i * wide) = sum;
    }
    EACH(j, 3) AT(s->for_table + column + j * LANES) = totals[j];
}

/* for_hidden += R E and for_table += Rᵀ (w h), for the block R of the rows from `first`. */
static void spread(const Head *head, const Scratch *s, const float *block, count first, count rows,
                   const float *table, const float *hidden) {
    const count width = head->width, wide = head->wide, whole = wide - head->lone * LANES;
    for (count i = 0; i < rows; i++) {
        const float *restrict own = hidden + (first + i) * width, weight = head->weight[first + i];
        for (count d = 0; d < width; d++) s->weighted[i * wide + d] = weight * own[d];
    }
    for (count v = 0; v < head->padded; v += SPAN) {
        const count span = least(SPAN, head->padded - v);
        product(s->for_hidden, wide, block + v, head->pitch, 1, table + v * wide, wide, rows, whole,
                span, 1);
        product(s->for_table + v * wide, wide, block + v, 1, head->pitch, s->weighted, wide, span,
                whole, rows, 1);
        for (count u = v; head->lone && u < v + span; u += 3 * LANES)
            spread_lone(head, s, block, rows, table, u);
    }
}

INLINE void fill_from(const Head *head, float *row, count first, float value) {
    for (count v = first; v < head->padded; v++) row[v] = value;
}

/* row = scale * row - X[n] */
INLINE void make_residual(const Head *head, float *restrict row, float scale, count n) {
    if (head->tokens) {
        TOKENS(v) AT(row + v) *= scale;
        row[head->tokens[n]] -= 1;
    } else {
        const float *restrict target = head->distributions + n * head->vocabulary;
        for (count v = 0; v < head->vocabulary; v++) row[v] = scale * row[v] - target[v];
    }
    fill_from(head, row, head->vocabulary, 0);
}

INLINE float dot(const float *a, const float *b, count size) {
    vec sums[4] = {0};
    count v = 0;
    for (; v + 4 * LANES <= size; v += 4 * LANES)
        EACH(j, 4) sums[j] += AT(a + v + j * LANES) * AT(b + v + j * LANES);
    float total = total_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; v < size; v++) total += a[v] * b[v];
    return total;
}

/* Replace the first `size` logits of a row by exp(logit - top), and return their sum. */
INLINE float exponentiate(const Head *head, float *row, count size, float *top) {
    fill_from(head, row, size, -INFINITY);
    vec tops[3] = {AT(row), AT(row), AT(row)}, totals = {0};
    for (count v = 0; v < head->padded; v += 3 * LANES)
        EACH(j, 3) tops[j] = larger(tops[j], AT(row + v + j * LANES));
    const float shift = *top = top_of(larger(larger(tops[0], tops[1]), tops[2]));
    TOKENS(v) totals += AT(row + v) = exponential(AT(row + v) - shift);
    return total_of(totals);
}

static void first_order(const Head *head, const Scratch *s, count first, count rows) {
    if (head->latent)
        score(head, s->other, head->latent + first * head->rank, rows, head->other_panels, head->rank);
    for (count n = first; n < first + rows; n++) {
        float *row = s->logits + (n - first) * head->pitch, top, target_scale = 0;
        float *target = s->other + (n - first) * head->pitch;
        if (head->latent) {
            target_scale = 1 / exponentiate(head, target, head->known, &top);
            head->matched[n] = target_scale * dot(row, target, head->known);
        } else if (head->tokens) head->matched[n] = row[head->tokens[n]];
        else head->matched[n] = dot(row, head->distributions + n * head->vocabulary, head->vocabulary);
        const float total = exponentiate(head, row, head->vocabulary, &top), scale = 1 / total;
        head->normalizer[n] = top + logf(total);
        if (head->latent) {
            TOKENS(v) AT(row + v) = scale * AT(row + v) - target_scale * AT(target + v);
            fill_from(head, row, head->vocabulary, 0);
        } else make_residual(head, row, scale, n);
    }
    spread(head, s, s->logits, first, rows, head->table, head->hidden);
}

static void second_order(const Head *head, const Scratch *s, count first, count rows) {
    const count width = head->width;
    for (count i = 0; i < rows; i++) { /* [dh, h] */
        memcpy(s->both + 2 * i * width, head->hidden_step + (first + i) * width, 4 * width);
        memcpy(s->both + (2 * i + 1) * width, head->hidden + (first + i) * width, 4 * width);
    }
    score(head, s->other, s->both, rows, head->other_panels, 2 * width);
    for (count n = first; n < first + rows; n++) {
        float *restrict row = s->logits + (n - first) * head->pitch;
        float *restrict change = s->other + (n - first) * head->pitch;
        const float weight = head->weight[n], normalizer = head->normalizer[n];
        if (head->target_gradient) {
            float *restrict gradient = head->target_gradient + n * head->vocabulary;
            for (count v = 0; v < head->vocabulary; v++) gradient[v] -= weight * change[v];
        }
        fill_from(head, row, head->vocabulary, -INFINITY);
        vec means = {0};
        TOKENS(v) means += AT(change + v) * (AT(row + v) = exponential(AT(row + v) - normalizer));
        const float mean = total_of(means);
        TOKENS(v) AT(change + v) = AT(row + v) * (AT(change + v) - mean);
        make_residual(head, row, 1, n);
    }
    spread(head, s, s->other, first, rows, head->table, head->hidden);
    spread(head, s, s->logits, first, rows, head->table_step, head->hidden_step);
}

static void rows_part(const void *job, count part) {
    const Head own = *(const Head *)job, *head = &own;
    const Scratch s = scratch_of(head, part);
    const count width = head->width, end = start_of(part + 1, head->parts, head->rows, TILE_ROWS);
    memset(s.for_table, 0, 4 * (s.logits - s.for_table));
    memset(s.weighted, 0, 4 * BLOCK * head->wide);
    for (count first = start_of(part, head->parts, head->rows, TILE_ROWS); first < end; first += BLOCK) {
        const count rows = least(BLOCK, end - first);
        memset(s.for_hidden, 0, 4 * rows * head->wide);
        score(head, s.logits, head->hidden + first * width, rows, head->panels, width);
        (head->hidden_step ? second_order : first_order)(head, &s, first, rows);
        for (count n = first; n < first + rows; n++) {
            float *restrict sums = s.for_hidden + (n - first) * head->wide;
            const float weight = head->weight[n];
            if (head->lone) sums[width - 1] = total_of(AT(sums + width - 1));
            for (count d = 0; d < width; d++) head->for_hidden[n * width + d] = weight * sums[d];
        }
    }
}

static void sum_part(const void *job, count part) {
    const Head *head = job;
    const count end = start_of(part + 1, head->parts, head->vocabulary, 1);
    for (count v = start_of(part, head->parts, head->vocabulary, 1); v < end; v++) {
        float *total = head->memory + v * head->wide;
        for (count other = 1; other < head->parts; other++)
            for (count d = 0; d < head->wide; d += LANES)
                AT(total + d) += AT(total + other * head->floats + d);
        for (count own = 0; head->lone && own < head->parts; own++)
            total[head->width - 1] += head->memory[own * head->floats + head->padded * head->wide + v];
        memcpy(head->for_embedding + v * head->width, total, 4 * head->width);
    }
}

/* The arguments are the fields of `Head` before `wide`. Returns 1 if there is no memory. */
int cross_entropy(const void *arguments) {
    Head head = {0};
    memcpy(&head, arguments, offsetof(Head, wide));
    const count parts = head.parts;
    head.wide = rounded(head.width, LANES), head.padded = rounded(head.vocabulary, WHOLE);
    head.lone = head.width % LANES == 1;
    /* A block's rows are an odd number of cache lines long, to spread them over the cache's sets. */
    head.pitch = (head.padded / PANEL | 1) * PANEL;
    head.floats = scratch_of(&head, 0).end - head.memory;
    const count table = head.padded * (head.wide + head.lone), tables = head.hidden_step ? 5 : 2;
    const count floats = parts * head.floats + tables * table + head.padded * head.rank;
    if (!(head.memory = aligned_alloc(4 * PANEL, 4 * floats))) return 1;
    head.table = head.memory + parts * head.floats, head.panels = head.table + table;
    head.other_panels = head.panels + table, head.table_step = head.other_panels + 2 * table;
    in_parts(pack_part, &head, parts);
    in_parts(rows_part, &head, parts);
    in_parts(sum_part, &head, parts);
    free(head.memory);
    return 0;
}
