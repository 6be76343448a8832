/* The built-in models' layers, with their gradients and the derivatives of those.
 *
 *     out = x + mask * (core(norm(x) W1ᵀ + b1) W2ᵀ + b2)
 *
 * The core is causal attention or SiLU, and a third kind of layer is the norm alone. A call keeps
 * nothing: it computes what it needs again, for a few sequences at a time, which stay in cache.
 */
#include "duals.h"

#define CHUNK_ROWS 96 /* or one sequence, if that is longer */
#define QUERIES 24 /* whose scores are held at once */
#define ROWS(i, rows) for (count i = 0; i < (rows); i++)
#define VECTORS(j, width) for (count j = 0; j < (width); j += LANES)

typedef int16_t draws __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

enum { NORM, FEED_FORWARD, ATTENTION };
enum { SCALE, SHIFT, W1, B1, W2, B2, WEIGHTS };

typedef struct {
    count parts, kind, sequences, length, width, inner, heads;
    double epsilon;
    const int16_t *draws; /* The mask is 0 where these are below `lowest`, and else `kept`. */
    count lowest;
    double kept;
    float *upstream, *out, *x, *weights[WEIGHTS], *x_tangent, *tangents[WEIGHTS];
    float *for_x, *for_weights[WEIGHTS];

    float *memory;
    count floats; /* of memory, for each part */
} Layer;

/* What one part works in. A name that begins with `for_` is the gradient for the rest of it. */
typedef struct {
    Matrix weights[WEIGHTS], w1_transposed, w2_transposed;
    Matrix standard, inverse, normed, inner, active, change;
    Matrix for_change, for_active, for_inner, for_normed;
    Matrix keys, values, shares, for_shares;
    float *for_weights[WEIGHTS];
    count floats;
} Scratch;

INLINE count active_width(const Layer *l) { return l->kind == ATTENTION ? l->width : l->inner; }

INLINE count chunk_sequences(const Layer *l) { return CHUNK_ROWS / least(CHUNK_ROWS, l->length); }

INLINE vec masked(const Layer *l, vec x, count place) {
    if (!l->draws) return x;
    const ivec drawn = __builtin_convertvector(*(draws *)(l->draws + place), ivec);
    return x * chosen(drawn >= (int32_t)l->lowest, filled(l->kept), (vec){0});
}

static count size_of(const Layer *l, int weight) {
    const count sizes[] = {l->width, l->width, l->inner * l->width, l->inner,
                           l->width * active_width(l), l->width};
    return l->weights[weight] ? sizes[weight] : 0;
}

static Matrix take(Scratch *s, float *memory, count rows, count width, int dual) {
    float *start = memory + s->floats;
    s->floats += (1 + dual) * (rows * width + PANEL);
    return (Matrix){start, dual ? start + rows * width + PANEL : 0, width};
}

static Scratch scratch_in(const Layer *l, float *memory) {
    const int dual = l->x_tangent != 0;
    const count rows = chunk_sequences(l) * l->length, width = l->width, active = active_width(l);
    const count padded = rounded(l->length, PANEL), head = width / l->heads;
    Scratch s = {0};
    for (int w = 0; w < WEIGHTS; w++) {
        s.weights[w] = (Matrix){l->weights[w], dual ? l->tangents[w] : 0, w == W2 ? active : width};
        s.for_weights[w] = take(&s, memory, 1, size_of(l, w), 0).value;
    }
    s.keys = take(&s, memory, head, padded, dual), s.values = take(&s, memory, head, padded, dual);
    s.shares = take(&s, memory, QUERIES, padded, dual); /* All that comes before starts as zeros. */
    s.for_shares = take(&s, memory, QUERIES, padded, dual);
    s.w1_transposed = take(&s, memory, width, l->inner, dual);
    s.w2_transposed = take(&s, memory, active, width, dual);
    s.standard = take(&s, memory, rows, width, dual), s.inverse = take(&s, memory, rows, PANEL, dual);
    s.normed = take(&s, memory, rows, width, dual), s.for_normed = take(&s, memory, rows, width, dual);
    s.inner = take(&s, memory, rows, l->inner, dual);
    s.for_inner = take(&s, memory, rows, l->inner, dual);
    s.active = take(&s, memory, rows, active, dual), s.for_active = take(&s, memory, rows, active, dual);
    s.for_change = take(&s, memory, rows, width, 0);
    return s;
}

INLINE void normalize(const Layer *l, const Scratch *s, Matrix x, count rows, int dual) {
    const count width = l->width;
    ROWS(i, rows) { /* In two loops, so that the rows' long chains of work overlap. */
        Dual total = constant(0), squares = constant(0);
        VECTORS(j, width) total = plus(total, load(x, i, j, dual));
        const Dual mean = summed(total, 1.0f / width);
        VECTORS(j, width) {
            const Dual centred = minus(load(x, i, j, dual), mean);
            squares = plus(squares, times(centred, centred));
            store(s->standard, i, j, centred, dual);
        }
        store(s->inverse, i, 0, squares, dual);
    }
    ROWS(i, rows) {
        const Dual variance = summed(load(s->inverse, i, 0, dual), 1.0f / width);
        const Dual inverse = inverse_root(plus(variance, constant(l->epsilon)));
        store(s->inverse, i, 0, inverse, dual);
        VECTORS(j, width) {
            const Dual standard = times(load(s->standard, i, j, dual), inverse);
            const Dual stretched = times(standard, load(s->weights[SCALE], 0, j, dual));
            store(s->standard, i, j, standard, dual);
            store(s->normed, i, j, plus(stretched, load(s->weights[SHIFT], 0, j, dual)), dual);
        }
    }
}

/* `residual` is the gradient that passes the layer by, if any does. It has no tangent. */
INLINE void normalize_back(const Layer *l, const Scratch *s, Matrix for_normed,
                           const float *residual, float *for_x, count rows, int dual) {
    const count width = l->width;
    ROWS(i, rows) {
        Dual total = constant(0), along = constant(0);
        VECTORS(j, width) {
            const Dual given = load(for_normed, i, j, dual), standard = load(s->standard, i, j, dual);
            const Dual passed = times(given, load(s->weights[SCALE], 0, j, dual));
            AT(s->for_weights[SCALE] + j) += wanted(times(given, standard), dual);
            AT(s->for_weights[SHIFT] + j) += wanted(given, dual);
            total = plus(total, passed), along = plus(along, times(passed, standard));
        }
        total = summed(total, 1.0f / width), along = summed(along, 1.0f / width);
        VECTORS(j, width) {
            Dual passed = times(load(for_normed, i, j, dual), load(s->weights[SCALE], 0, j, dual));
            passed = minus(minus(passed, total), times(load(s->standard, i, j, dual), along));
            vec own = wanted(times(passed, load(s->inverse, i, 0, dual)), dual);
            if (residual && !dual) own += AT(residual + i * width + j);
            AT(for_x + i * width + j) = own;
        }
    }
}

INLINE void silu(const Layer *l, const Scratch *s, count rows, int dual) {
    const count width = l->inner;
    ROWS(i, rows) VECTORS(j, width) {
        const Dual z = plus(load(s->inner, i, j, dual), load(s->weights[B1], 0, j, dual));
        const Dual gate = sigmoid(z), active = times(z, gate);
        store(s->active, i, j, active, dual);
        if (!l->upstream) continue;
        const Dual slope = plus(gate, times(active, minus(constant(1), gate)));
        const Dual for_inner = times(slope, load(s->for_active, i, j, dual));
        store(s->for_inner, i, j, for_inner, dual);
        AT(s->for_weights[B1] + j) += wanted(for_inner, dual);
    }
}

/* Replace row i of the scores by the softmax of its first `seen`, and the rest by zeros. */
INLINE void softmax(Matrix shares, count i, count seen, count columns, float scale, int dual) {
    vec tops = filled(-INFINITY), lanes;
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
    VECTORS(j, seen) {
        const vec scores = load(shares, i, j, 0).value;
        tops = larger(tops, chosen(lanes < (float)(seen - j), scores, tops));
    }
    const float top = top_of(tops);
    Dual total = constant(0);
    VECTORS(j, columns) {
        Dual mass = constant(0);
        if (j < seen) {
            const Dual score = load(shares, i, j, dual);
            const vec all = exponential((score.value - top) * scale);
            mass.value = chosen(lanes < (float)(seen - j), all, (vec){0});
            mass.tangent = mass.value * scale * score.tangent;
        }
        store(shares, i, j, mass, dual);
        total = plus(total, mass);
    }
    total = summed(total, 1);
    const vec share = filled(1 / total.value[0]);
    const Dual inverse = {share, -share * share * total.tangent};
    VECTORS(j, seen) store(shares, i, j, times(load(shares, i, j, dual), inverse), dual);
}

INLINE void softmax_back(const Scratch *s, count i, count columns, float scale, int dual) {
    Dual total = constant(0);
    VECTORS(j, columns)
        total = plus(total, times(load(s->shares, i, j, dual), load(s->for_shares, i, j, dual)));
    total = summed(total, 1);
    VECTORS(j, columns) {
        const Dual excess = scaled(minus(load(s->for_shares, i, j, dual), total), filled(scale));
        store(s->for_shares, i, j, times(load(s->shares, i, j, dual), excess), dual);
    }
}

/* One head of the sequence that starts at row `first`. Its columns start at `column`. */
INLINE void attend(const Layer *l, const Scratch *s, count first, count column, int dual) {
    const count width = l->width, head = width / l->heads, length = l->length;
    const float scale = 1 / sqrtf(head);
    const Matrix queries = from(s->inner, first, column);
    const Matrix keys = from(queries, 0, width), values = from(keys, 0, width);
    const Matrix for_queries = from(s->for_inner, first, column);
    const Matrix for_keys = from(for_queries, 0, width), for_values = from(for_keys, 0, width);
    transpose(s->keys, keys, length, head);
    if (l->upstream) transpose(s->values, values, length, head);
    /* The last queries come first, as they reach every key, and so can start the keys' sums. */
    for (count end = length, start; end > 0; end = start) {
        start = (end - 1) / QUERIES * QUERIES;
        const count rows = end - start, columns = rounded(end, PANEL);
        const int summing = TRANSPOSED | (end < length ? ADD : 0);
        const Matrix own = from(queries, start, 0);
        const Matrix for_active = from(s->for_active, first + start, column);
        multiply(s->shares, own, s->keys, rows, columns, head, 0);
        ROWS(i, rows) softmax(s->shares, i, start + i + 1, columns, scale, dual);
        multiply(from(s->active, first + start, column), s->shares, values, rows, head, end, 0);
        if (!l->upstream) continue;
        multiply(s->for_shares, for_active, s->values, rows, columns, head, 0);
        multiply(for_values, s->shares, for_active, end, head, rows, summing);
        ROWS(i, rows) softmax_back(s, i, columns, scale, dual);
        multiply(from(for_queries, start, 0), s->for_shares, keys, rows, head, end, 0);
        multiply(for_keys, s->for_shares, own, end, head, rows, summing);
    }
}

INLINE void run_chunk(const Layer *l, const Scratch *s, count first, count rows, int dual) {
    const count width = l->width, active = active_width(l), place = first * width;
    const Matrix x = from((Matrix){l->x, l->x_tangent, width}, first, 0);
    float *out = l->out + place, *upstream = l->upstream + place;
    normalize(l, s, x, rows, dual);
    if (l->kind == NORM) {
        if (l->out) memcpy(out, dual ? s->normed.tangent : s->normed.value, 4 * rows * width);
        if (l->upstream)
            normalize_back(l, s, (Matrix){upstream, 0, width}, 0, l->for_x + place, rows, dual);
        return;
    }
    multiply(s->inner, s->normed, s->w1_transposed, rows, l->inner, width, 0);
    if (l->upstream) {
        ROWS(i, rows) VECTORS(j, width) {
            const vec passed = masked(l, AT(upstream + i * width + j), place + i * width + j);
            AT(s->for_change.value + i * width + j) = passed;
            if (!dual) AT(s->for_weights[B2] + j) += passed;
        }
        multiply(s->for_active, s->for_change, s->weights[W2], rows, active, width, 0);
    }
    if (l->kind == FEED_FORWARD) silu(l, s, rows, dual);
    else
        for (count row = 0; row < rows; row += l->length)
            ROWS(head, l->heads) attend(l, s, row, head * width / l->heads, dual);
    if (l->out) {
        multiply(result(out, width, dual), s->active, s->w2_transposed, rows, width, active, 0);
        ROWS(i, rows) VECTORS(j, width) {
            vec change = AT(out + i * width + j) + wanted(load(s->weights[B2], 0, j, dual), dual);
            change = masked(l, change, place + i * width + j);
            AT(out + i * width + j) = wanted(load(x, i, j, dual), dual) + change;
        }
    }
    if (l->upstream) {
        const Matrix for_w1 = result(s->for_weights[W1], width, dual);
        const Matrix for_w2 = result(s->for_weights[W2], active, dual);
        multiply(for_w2, s->for_change, s->active, width, active, rows, TRANSPOSED | ADD);
        multiply(for_w1, s->for_inner, s->normed, l->inner, width, rows, TRANSPOSED | ADD);
        multiply(s->for_normed, s->for_inner, s->weights[W1], rows, width, l->inner, 0);
        normalize_back(l, s, s->for_normed, upstream, l->for_x + place, rows, dual);
    }
}

static void layer_part(const void *job, count part) {
    const Layer l = *(const Layer *)job;
    float *memory = l.memory + part * l.floats;
    const Scratch s = scratch_in(&l, memory);
    memset(memory, 0, 4 * (s.shares.value - memory));
    transpose(s.w1_transposed, s.weights[W1], l.inner, l.width);
    if (l.out) transpose(s.w2_transposed, s.weights[W2], l.width, active_width(&l));
    const count end = start_of(part + 1, l.parts, l.sequences, 1), step = chunk_sequences(&l);
    for (count first = start_of(part, l.parts, l.sequences, 1); first < end; first += step) {
        const count rows = least(step, end - first) * l.length;
        if (l.x_tangent) run_chunk(&l, &s, first * l.length, rows, 1);
        else run_chunk(&l, &s, first * l.length, rows, 0);
    }
}

/* Compute `out` if it is given, and the gradients if `upstream` is. With tangents, compute the
 * derivative of each of those results in its place. Returns 1 if there is no memory. */
int layer(const void *arguments) {
    Layer l;
    memcpy(&l, arguments, offsetof(Layer, memory));
    const count parts = l.parts;
    l.floats = scratch_in(&l, 0).floats;
    if (!(l.memory = aligned_alloc(4 * PANEL, 4 * parts * l.floats))) return 1;
    in_parts(layer_part, &l, parts);
    for (count part = 0; l.upstream && part < parts; part++) {
        const Scratch s = scratch_in(&l, l.memory + part * l.floats);
        for (int w = 0; w < WEIGHTS; w++) VECTORS(j, size_of(&l, w)) {
            if (part) AT(l.for_weights[w] + j) += AT(s.for_weights[w] + j);
            else AT(l.for_weights[w] + j) = AT(s.for_weights[w] + j);
        }
    }
    free(l.memory);
    return 0;
}
