/* The worker threads behind parallel_for. */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>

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

static pthread_t threads[EVFW_MAX_WORKERS - 1];
static uint32_t thread_count;
static atomic_uint is_paused, paused_threads;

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

static void wait_while_paused(int signal_number) {
    (void)signal_number;
    int interrupted_errno = errno;
    paused_threads++;
    while (is_paused)
        syscall(SYS_futex, &is_paused, FUTEX_WAIT_PRIVATE, 1, NULL);
    paused_threads--;
    errno = interrupted_errno;
}

bool workers_start(uint32_t count) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = wait_while_paused}, NULL);
    for (thread_count = 0; thread_count + 1 < count; thread_count++) {
        pthread_t *thread = &threads[thread_count];
        if (pthread_create(thread, NULL, work, scratch[thread_count + 1]))
            return false;
    }
    return true;
}

void workers_pause(void) {
    is_paused = true;
    for (uint32_t i = 0; i < thread_count; i++)
        pthread_kill(threads[i], SIGUSR1);
}

void workers_wait_until_paused(void) {
    while (paused_threads < thread_count)
        sched_yield();
}

void workers_resume(void) {
    is_paused = false;
    syscall(SYS_futex, &is_paused, FUTEX_WAKE_PRIVATE, INT_MAX);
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
