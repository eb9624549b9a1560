/* The parts of the Linux port. */
#pragma once

#include <stdbool.h>

#include "evfw/entry.h"

/* cpu.c */
enum evfw_isa best_isa(void);
bool cpu_runs(unsigned isa);

/* window.c: a 32-bit address space, with an unmapped page on both sides of every buffer. */
bool window_reserve(void);
void window_map(uint64_t buffer, int fd, uint32_t size, bool writable);
void window_unmap(uint64_t buffer);
uint32_t window_address(uint64_t buffer, uint32_t offset); /* 0 if there is no such byte */
void *window_translate(uint32_t address, uint32_t size);

/* workers.c: the calling thread is the first worker. */
bool workers_start(uint32_t count);
void workers_run(evfw_task *task, const void *job, uint32_t count, uint64_t bytes);
