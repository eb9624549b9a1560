/* Maps buffers first-fit into a 32-bit window. A stray access meets an unmapped page. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/operation.h"
#include "port.h"

/* A 32-bit process has room for only part of the window. */
#define WINDOW_BYTES ((size_t)1 << (sizeof(size_t) > 4 ? 32 : 30))
enum {
    MAX_MAPPINGS = 16384,
    MAX_CHORES = 1024,
    CHORE_STEP_BYTES = 2 << 20, /* a job's mmap waits for one such step at most */
};

struct span {
    uint32_t address, size;
};

/* Unmapping only marks a place, since it may interrupt a search. A later map removes it. */
struct place {
    struct span span;
    bool is_unmapped;
    uint64_t free_after; /* this many chores */
};

struct mapping {
    uint64_t buffer;
    struct span span;
};

static uint8_t *base;
static size_t page;
static struct place places[MAX_MAPPINGS];     /* in order of address */
static struct mapping mappings[MAX_MAPPINGS]; /* in order of buffer */
static size_t placed, mapped;

/* The spans that the background thread is to unmap. */
static struct {
    struct span ring[MAX_CHORES];
    uint64_t given;
    _Atomic uint64_t done;
    sem_t waiting;
} chores;

static void *map_nothing(void *at, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    return mmap(at, size, PROT_NONE, flags, -1, 0);
}

/* Leaving a hole, or the old pages, in the window would defeat its purpose. */
static void restore_gap(struct span span) {
    if (map_nothing(base + span.address, span.size) == MAP_FAILED)
        abort();
}

static void *do_chores(void *unused) {
    for (;;) {
        if (sem_wait(&chores.waiting))
            continue;
        struct span span = chores.ring[chores.done % MAX_CHORES];
        for (uint64_t at = 0; at < span.size; at += CHORE_STEP_BYTES)
            madvise(base + span.address + at, evfw_min(span.size - at, CHORE_STEP_BYTES),
                    MADV_DONTNEED);
        restore_gap(span);
        chores.done++;
    }
    return unused;
}

bool window_reserve(void) {
    page = (size_t)sysconf(_SC_PAGESIZE);
    base = map_nothing(NULL, WINDOW_BYTES);
    pthread_t thread;
    return base != MAP_FAILED && !sem_init(&chores.waiting, 0, 0) &&
           !pthread_create(&thread, NULL, do_chores, NULL);
}

/* How many places start at or before the address. */
static size_t places_up_to(uint32_t address) {
    size_t low = 0, high = placed;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (places[middle].span.address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static size_t mappings_before(uint64_t buffer) {
    size_t low = 0, high = mapped;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (mappings[middle].buffer < buffer)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct mapping *find(uint64_t buffer) {
    size_t index = mappings_before(buffer);
    return index < mapped && mappings[index].buffer == buffer ? &mappings[index] : NULL;
}

static void remove_free_places(void) {
    if (placed == mapped)
        return;
    size_t kept = 0;
    uint64_t done = chores.done;
    for (size_t i = 0; i < placed; i++)
        if (!places[i].is_unmapped || places[i].free_after > done)
            places[kept++] = places[i];
    placed = kept;
}

static uint64_t with_guard(uint32_t size) {
    return (((uint64_t)size + page - 1) & ~(uint64_t)(page - 1)) + page;
}

/* 0 if there is no room. */
static uint32_t first_fit(uint32_t size) {
    uint64_t address = page, needed = with_guard(size);
    for (size_t i = 0; i < placed && address + needed > places[i].span.address; i++)
        address = places[i].span.address + with_guard(places[i].span.size);
    return placed < MAX_MAPPINGS && address + needed <= WINDOW_BYTES ? (uint32_t)address : 0;
}

static uint32_t find_room(uint32_t size) {
    for (;;) {
        remove_free_places();
        uint32_t address = first_fit(size);
        if (address || placed == mapped)
            return address;
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL); /* a chore will free more */
    }
}

/* A failure is reported by the job that needs the buffer. */
void window_map(uint64_t buffer, int fd, uint32_t size, bool writable, bool populate) {
    struct span span = {size ? find_room(size) : 0, size};
    if (!span.address)
        return;
    int access = PROT_READ | (writable ? PROT_WRITE : 0);
    int flags = MAP_SHARED | MAP_FIXED | (populate ? MAP_POPULATE : 0);
    if (mmap(base + span.address, size, access, flags, fd, 0) == MAP_FAILED) {
        restore_gap(span);
        return;
    }
    size_t index = places_up_to(span.address);
    memmove(&places[index + 1], &places[index], (placed++ - index) * sizeof *places);
    places[index] = (struct place){.span = span};
    index = mappings_before(buffer);
    memmove(&mappings[index + 1], &mappings[index], (mapped++ - index) * sizeof *mappings);
    mappings[index] = (struct mapping){buffer, span};
}

void window_unmap(uint64_t buffer, bool in_background) {
    struct mapping *mapping = find(buffer);
    if (!mapping)
        return;
    struct place *place = &places[places_up_to(mapping->span.address) - 1];
    place->is_unmapped = true;
    if (in_background && chores.given - chores.done < MAX_CHORES) {
        chores.ring[chores.given % MAX_CHORES] = place->span;
        place->free_after = ++chores.given;
        sem_post(&chores.waiting);
    } else {
        restore_gap(place->span);
    }
    memmove(mapping, mapping + 1, (size_t)(&mappings[--mapped] - mapping) * sizeof *mapping);
}

uint32_t window_address(uint64_t buffer, uint32_t offset) {
    const struct mapping *mapping = find(buffer);
    return mapping && offset < mapping->span.size ? mapping->span.address + offset : 0;
}

void *window_translate(uint32_t address, uint32_t size) {
    size_t count = places_up_to(address);
    if (!count || places[count - 1].is_unmapped)
        return NULL;
    struct span span = places[count - 1].span;
    return (uint64_t)address + size <= (uint64_t)span.address + span.size ? base + address : NULL;
}
