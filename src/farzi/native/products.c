/* Matrix products whose result is narrow, which general libraries do slowly. */
#include "common.h"

#define DEPTH_FLOATS 32768 /* of the right factor at a time, which stay in the second cache */
#define STREAMS 32 /* rows of a transposed left factor that are read side by side */
#define AHEAD 96 /* floats by which those reads are announced */

void product(float *c, count c_row, const float *a, count down, count across, const float *b,
             count b_row, count rows, count columns, count depth, int add) {
    for (count i = 0; i < rows; i += TILE_ROWS)
        for (count d = 0, taken; d < columns; d += taken * LANES) {
            count left = (columns - d) / LANES; /* A tile of one vector is slow. */
            taken = left <= MOST_VECTORS ? left : MOST_VECTORS - (left == MOST_VECTORS + 1);
            EACH(j, MOST_VECTORS) if (taken == j + 1) {
                float *out = c + i * c_row + d;
                if (rows - i < TILE_ROWS)
                    tile(out, c_row, a + i * down, down, across, b + d, b_row, LANES, rows - i,
                         depth, add, j + 1);
                else if (down == 1)
                    tile(out, c_row, a + i, 1, across, b + d, b_row, LANES, TILE_ROWS, depth, add,
                         j + 1);
                else
                    tile(out, c_row, a + i * down, down, across, b + d, b_row, LANES, TILE_ROWS,
                         depth, add, j + 1);
            }
        }
}

typedef struct {
    count parts, rows, columns, depth, down, across;
    const float *a, *b;
    float *c;
} Product;

static void product_part(const void *job, count part) {
    const Product p = *(const Product *)job;
    const count first = start_of(part, p.parts, p.rows, TILE_ROWS);
    const count end = start_of(part + 1, p.parts, p.rows, TILE_ROWS);
    const int transposed = p.across > 1;
    const count span = transposed ? STREAMS : DEPTH_FLOATS / p.columns + 1;
    for (count k = 0; k < p.depth; k += span)
        for (count i = first; i < end; i += 3 * PANEL) {
            const float *a = p.a + i * p.down + k * p.across;
            for (count stream = 0; transposed && stream < STREAMS; stream++)
                EACH(line, 3) __builtin_prefetch(a + stream * p.across + AHEAD + line * PANEL);
            product(p.c + i * p.columns, p.columns, a, p.down, p.across, p.b + k * p.columns,
                    p.columns, least(3 * PANEL, end - i), p.columns, least(span, p.depth - k), k > 0);
        }
}

/* c = a b, for a large matrix a with any strides. */
int narrow_product(const void *arguments) {
    Product p;
    memcpy(&p, arguments, sizeof p);
    in_parts(product_part, &p, p.parts);
    return 0;
}
