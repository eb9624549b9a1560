/* Stays awake between jobs that come in quick succession, by the rules of daemon/polling.py. */
#include <poll.h>
#include <sched.h>

#include "port.h"

enum { QUICK_WAITS = 2, REST_NS = 250 * 1000 * 1000 };

void wait_for_daemon(uint64_t poll_ns) {
    static unsigned quick_waits;
    static uint64_t rests_until;
    struct pollfd daemon = {DAEMON, POLLIN, 0};
    if (!poll_ns || poll(&daemon, 1, 0))
        return;
    const uint64_t start = now_ns();
    if (quick_waits == QUICK_WAITS && start >= rests_until) {
        for (uint64_t now = start, before; now - start < poll_ns;) {
            sched_yield();
            before = now, now = now_ns();
            if (now - before > poll_ns)
                rests_until = now + REST_NS;
            if (poll(&daemon, 1, 0))
                return;
        }
    }
    poll(&daemon, 1, -1);
    if (now_ns() - start >= poll_ns)
        quick_waits = 0;
    else if (quick_waits < QUICK_WAITS)
        quick_waits++;
}
