/* The parts of the Linux port. */
#pragma once

#include <stdbool.h>
#include <time.h>
#include <unistd.h>

#include "evfw/entry.h"

enum { DAEMON = STDIN_FILENO, PERMITS = STDOUT_FILENO };

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* cpu.c */
enum evfw_isa best_isa(void);
bool cpu_runs(unsigned isa);

/* polling.c: returns at once if it may not poll. */
void wait_for_daemon(uint64_t poll_ns);

/* window.c: a 32-bit address space, with an unmapped page on both sides of every buffer. */
bool window_reserve(void);
void window_map(uint64_t buffer, int fd, uint32_t size, bool writable, bool populate);
void window_unmap(uint64_t buffer, bool in_background);    /* it may interrupt window_translate */
uint32_t window_address(uint64_t buffer, uint32_t offset); /* 0 if there is no such byte */
void *window_translate(uint32_t address, uint32_t size);

/* workers.c: the calling thread is the first worker. */
bool workers_start(uint32_t count);
void workers_run(evfw_task *task, const void *job, uint32_t count, uint64_t bytes);
/* These stop and continue the other workers, wherever they are. A signal handler may call them. */
void workers_pause(void);
void workers_wait_until_paused(void);
void workers_resume(void);

/* interrupts.c: serves the daemon in the middle of a job. Every other thread must block SIGURG. */
void interrupts_start(void);
void interrupts_allow(uint64_t request);
uint64_t interrupts_forbid(void); /* gives the nanoseconds that they took from the job */
size_t interrupts_take_follower(void *message); /* the oldest that they read, or 0 bytes */
