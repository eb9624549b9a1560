"""Every load, with a module for each kind."""

from bench.loads.kinds import buffers, execute, jobs, messages, plans, services, sessions, spans

LOADS = {
    load.name: load
    for kind in (jobs, plans, spans, buffers, messages, sessions, execute, services)
    for load in kind.LOADS
}
