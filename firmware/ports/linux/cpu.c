/* Finds the tiers that this CPU can run. */
#include "port.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

enum evfw_isa best_isa(void) {
#define HAS __builtin_cpu_supports
    if (!(HAS("avx2") && HAS("fma") && HAS("bmi2") && HAS("popcnt") && has_f16c()))
        return EVFW_ISA_SCALAR;
    if (!(HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl")))
        return EVFW_ISA_AVX2;
    if (!(HAS("avx512vbmi") && HAS("avx512vbmi2") && HAS("avx512bitalg") && HAS("avx512vnni") &&
          HAS("gfni")))
        return EVFW_ISA_AVX512;
    return EVFW_ISA_AVX512VBMI;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

enum evfw_isa best_isa(void) {
    const unsigned long features = getauxval(AT_HWCAP), halves = HWCAP_FPHP | HWCAP_ASIMDHP;
    return (features & halves) == halves ? EVFW_ISA_NEONFP16 : EVFW_ISA_NEON;
}
#else
enum evfw_isa best_isa(void) {
    return EVFW_ISA_SCALAR;
}
#endif

/* An architecture's tiers are numbered together, and each includes those before it. */
bool cpu_runs(unsigned isa) {
    const unsigned best = best_isa();
    const unsigned least = best >= EVFW_ISA_NEON ? EVFW_ISA_NEON : EVFW_ISA_AVX2;
    return isa == EVFW_ISA_SCALAR || (least <= isa && isa <= best);
}
