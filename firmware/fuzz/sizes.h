/* A mutated geometry almost never comes with the span sizes that it needs. This supplies them. */
#pragma once

#include "evfw/entry.h"

/* Like evfw_run, but first writes into each span the size that the operation derives for it. */
enum evfw_status run_with_fitted_sizes(const struct evfw_port *port, void *descriptor, size_t size);
