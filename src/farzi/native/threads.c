/* Sharing work among PyTorch's own OpenMP threads.
 *
 * Those spin for a while after each of PyTorch's operations, so threads of our own would have to
 * fight them for the cores. A job's result depends on its number of parts, not on who does which.
 */
#include "common.h"
#ifdef __x86_64__
#include <xmmintrin.h>
#define FLUSH_SUBNORMALS 0x8040
#endif

typedef void Team(void (*member)(void *), void *shared, unsigned threads, unsigned flags);
typedef struct {
    Work *work;
    const void *job;
    count parts, next;
} Shared;

static Team *team;

/* Take `GOMP_parallel`. Until then, the calling thread does every part. */
void use_team(Team *given) { team = given; }

static void member(void *given) {
    Shared *shared = given;
#ifdef __x86_64__
    const unsigned usual = _mm_getcsr();
    _mm_setcsr(usual | FLUSH_SUBNORMALS);
#endif
    for (count part; (part = __atomic_fetch_add(&shared->next, 1, __ATOMIC_RELAXED)) < shared->parts;)
        shared->work(shared->job, part);
#ifdef __x86_64__
    _mm_setcsr(usual);
#endif
}

void in_parts(Work *work, const void *job, count parts) {
    Shared shared = {work, job, parts, 0};
    if (team && parts > 1) team(member, &shared, 0, 0); /* A team of another size would be rebuilt. */
    else member(&shared);
}
