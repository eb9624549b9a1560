/* A tier is an instruction set. A kernel's file is compiled once for each, with EVFW_TIER set to
 * the tier's name, and callers find the copies in a table. */
#pragma once

#include "evfw/wire.h"

#if defined(__AVX2__) || defined(EVFW_NEON)
#define EVFW_HAS_VECTORS
#endif

/* The name of this tier's copy of a function or a structure. */
#define EVFW_TIERED(name) EVFW_JOIN(name, EVFW_TIER)
#define EVFW_JOIN(name, tier) EVFW_JOIN_EXPANDED(name, tier)
#define EVFW_JOIN_EXPANDED(name, tier) name##_##tier

/* Each defines `name` as a table of the copies, indexed by enum evfw_isa. EVFW_BASE_TIERS is for a
 * kernel that is compiled only for scalar and the first tier with vectors, which serves the rest.
 */
#if defined(__x86_64__)
#define EVFW_ALL_TIERS(type, name)                                                                 \
    extern type name##_scalar, name##_avx2, name##_avx512, name##_avx512vbmi;                      \
    static type *const name[] = {&name##_scalar, &name##_avx2, &name##_avx512, &name##_avx512vbmi}
#define EVFW_BASE_TIERS(type, name)                                                                \
    extern type name##_scalar, name##_avx2;                                                        \
    static type *const name[] = {&name##_scalar, &name##_avx2, &name##_avx2, &name##_avx2}
#elif defined(__aarch64__)
#define EVFW_ALL_TIERS(type, name)                                                                 \
    extern type name##_scalar, name##_neon, name##_neonfp16;                                       \
    static type *const name[] = {&name##_scalar, [EVFW_ISA_NEON] = &name##_neon, &name##_neonfp16}
#define EVFW_BASE_TIERS(type, name)                                                                \
    extern type name##_scalar, name##_neon;                                                        \
    static type *const name[] = {&name##_scalar, [EVFW_ISA_NEON] = &name##_neon, &name##_neon}
#else
#define EVFW_ALL_TIERS(type, name)                                                                 \
    extern type name##_scalar;                                                                     \
    static type *const name[] = {&name##_scalar}
#define EVFW_BASE_TIERS EVFW_ALL_TIERS
#endif

/* For a function whose flags and formats are constants in every caller, so its branches vanish. */
#define SPECIALISED static inline __attribute__((always_inline))

/* Takes an integer, because the address may lie outside every buffer. A prefetch never faults. */
static inline void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address);
}
