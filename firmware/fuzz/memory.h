/* Device memory in which each translated span stands alone, so that ASan sees any stray access. */
#pragma once

#include <stdint.h>

/* Takes back every span. Later ones are filled with (noise & mask) ^ flip. */
void memory_reset(uint8_t mask, uint8_t flip);

/* Any address is mapped, but only until a job's spans add up to too much for a quick run. */
void *memory_translate(uint32_t address, uint32_t size);
