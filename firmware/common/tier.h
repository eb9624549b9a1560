/* Kernel files are compiled once for each instruction set, with EVFW_TIER set to its name. */
#pragma once

#include "evfw/wire.h"

#define EVFW_JOIN_(name, tier) name##_##tier
#define EVFW_JOIN(name, tier) EVFW_JOIN_(name, tier)

/* For a function whose flags and formats are constants in every caller, so its branches vanish. */
#define SPECIALISED static inline __attribute__((always_inline))

/* This tier's copy of a symbol. */
#define EVFW_TIERED(name) EVFW_JOIN(name, EVFW_TIER)

/* Declares every tier's copy, and lists them in the order of enum evfw_isa. */
#if defined(__x86_64__)
#define EVFW_DECLARE_TIERS(type, name)                                                             \
    extern type name##_scalar, name##_avx2, name##_avx512, name##_avx512vbmi
#define EVFW_TIER_TABLE(name) {name##_scalar, name##_avx2, name##_avx512, name##_avx512vbmi}
#elif defined(__aarch64__)
#define EVFW_DECLARE_TIERS(type, name) extern type name##_scalar, name##_neon, name##_neonfp16
#define EVFW_TIER_TABLE(name) {name##_scalar, [EVFW_ISA_NEON] = name##_neon, name##_neonfp16}
#else
#define EVFW_DECLARE_TIERS(type, name) extern type name##_scalar
#define EVFW_TIER_TABLE(name) {name##_scalar}
#endif

/* The same for kernels that are compiled only for the base tiers: scalar, and the first with
 * vectors, whose copy then serves the tiers above it. */
#if defined(__x86_64__)
#define EVFW_DECLARE_BASE_TIERS(type, name) extern type name##_scalar, name##_avx2
#define EVFW_BASE_TIER_TABLE(name) {name##_scalar, name##_avx2, name##_avx2, name##_avx2}
#elif defined(__aarch64__)
#define EVFW_DECLARE_BASE_TIERS(type, name) extern type name##_scalar, name##_neon
#define EVFW_BASE_TIER_TABLE(name) {name##_scalar, [EVFW_ISA_NEON] = name##_neon, name##_neon}
#else
#define EVFW_DECLARE_BASE_TIERS EVFW_DECLARE_TIERS
#define EVFW_BASE_TIER_TABLE EVFW_TIER_TABLE
#endif
