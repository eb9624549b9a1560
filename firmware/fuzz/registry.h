/* The firmware's operations, as its capability query lists them. */
#pragma once

#include "input.h"

const struct evfw_capabilities_desc *registry(void);

/* Which entry a job ran, or registry()->count if it was refused. */
size_t registry_index(struct outcome outcome);
