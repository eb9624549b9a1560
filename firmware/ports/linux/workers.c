/* The worker threads behind parallel_for. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "port.h"

enum {
    LEAST_BYTES_TO_WAKE = 256 * 1024, /* a smaller job ends before a sleeping thread starts */
    YIELDS_BEFORE_SLEEP = 200,
};

static _Alignas(EVFW_SCRATCH_ALIGNMENT) uint8_t scratch[EVFW_MAX_WORKERS][EVFW_SCRATCH_BYTES];

static struct {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    evfw_task *task;
    const void *job;
    uint32_t next, count;
    atomic_uint unfinished;
} pool = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .posted = PTHREAD_COND_INITIALIZER,
    .finished = PTHREAD_COND_INITIALIZER,
};

/* Called with the lock held. Whoever is awake takes the next index, so a late thread delays
 * nothing. */
static void take_tasks(void *own_scratch) {
    while (pool.next < pool.count) {
        evfw_task *task = pool.task;
        const void *job = pool.job;
        uint32_t index = pool.next++;
        pthread_mutex_unlock(&pool.lock);
        task(job, index, own_scratch);
        pthread_mutex_lock(&pool.lock);
        if (--pool.unfinished == 0)
            pthread_cond_signal(&pool.finished);
    }
}

static void *work(void *own_scratch) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        take_tasks(own_scratch);
        pthread_cond_wait(&pool.posted, &pool.lock);
    }
    return NULL;
}

bool workers_start(uint32_t count) {
    for (uint32_t worker = 1; worker < count; worker++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, scratch[worker]) || pthread_detach(thread))
            return false;
    }
    return true;
}

void workers_run(evfw_task *task, const void *job, uint32_t count, uint64_t bytes) {
    pthread_mutex_lock(&pool.lock);
    pool.task = task, pool.job = job, pool.next = 0, pool.count = count, pool.unfinished = count;
    if (count > 1 && bytes >= LEAST_BYTES_TO_WAKE)
        pthread_cond_broadcast(&pool.posted);
    take_tasks(scratch[0]);
    pthread_mutex_unlock(&pool.lock);

    /* The others are usually about to finish, and waking from sleep takes longer than that. */
    for (int i = 0; i < YIELDS_BEFORE_SLEEP && pool.unfinished; i++)
        sched_yield();
    pthread_mutex_lock(&pool.lock);
    while (pool.unfinished)
        pthread_cond_wait(&pool.finished, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}
