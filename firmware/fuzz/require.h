#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* Aborts, so that libFuzzer saves the input. Unlike assert, it survives a release build. */
static inline void require(bool holds, const char *failure) {
    if (!holds) {
        fprintf(stderr, "error: %s\n", failure);
        abort();
    }
}
