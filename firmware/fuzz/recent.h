/* The last input that each operation accepted. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct recent_input {
    uint8_t *data;
    size_t size; /* 0 if there has been none */
};

/* `operation` is an index into the registry. */
void recent_keep(size_t operation, const uint8_t *data, size_t size);
struct recent_input recent_input(size_t operation);
