/* The firmware's operations, as its capability query lists them. */
#pragma once

#include "input.h"

const struct evfw_capabilities_desc *registry(void);

/* Which entry an accepted job ran. */
size_t registry_index(struct outcome outcome);
