/* The linker's --wrap sends every call of evfw_bind here, so no operation is known by name. */
#include "sizes.h"

#include <string.h>

#include "common/operation.h"

evfw_refusal __real_evfw_bind(const struct evfw_port *port, struct evfw_binding *bindings,
                              size_t count);

static struct {
    uint8_t *descriptor; /* NULL except in a trial run */
    size_t size;
} trial;

/* A binding holds a copy of its span, so the original is found by value. */
static void fit(const struct evfw_binding *binding) {
    const struct evfw_span fitted = {binding->span.address, binding->size};
    for (size_t at = sizeof(struct evfw_header); at + sizeof fitted <= trial.size;
         at += _Alignof(struct evfw_span))
        if (!memcmp(trial.descriptor + at, &binding->span, sizeof fitted)) {
            memcpy(trial.descriptor + at, &fitted, sizeof fitted);
            return;
        }
}

evfw_refusal __wrap_evfw_bind(const struct evfw_port *port, struct evfw_binding *bindings,
                              size_t count) {
    if (!trial.descriptor)
        return __real_evfw_bind(port, bindings, count);
    for (size_t i = 0; i < count; i++)
        fit(&bindings[i]);
    trial.descriptor = NULL;
    return "only a trial";
}

enum evfw_status run_with_fitted_sizes(const struct evfw_port *port, void *descriptor,
                                       size_t size) {
    trial.descriptor = descriptor, trial.size = size;
    enum evfw_status status = evfw_run(port, descriptor, size);
    bool reached_bind = !trial.descriptor;
    trial.descriptor = NULL;
    return reached_bind ? evfw_run(port, descriptor, size) : status;
}
