#include "recent.h"

#include <string.h>

#include "evfw/wire.h"
#include "require.h"

static struct recent_input inputs[EVFW_MAX_OPERATIONS];

void recent_keep(size_t operation, const uint8_t *data, size_t size) {
    struct recent_input *input = &inputs[operation];
    if (input->size != size)
        *input = (struct recent_input){realloc(input->data, size), size};
    require(input->data, "no memory to keep an input");
    memcpy(input->data, data, size);
}

struct recent_input recent_input(size_t operation) {
    return inputs[operation];
}
