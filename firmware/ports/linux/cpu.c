/* Finds the best tier that this CPU can run. */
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
    if (!(HAS("avx512vbmi") && HAS("avx512vbmi2") && HAS("avx512bitalg") && HAS("gfni")))
        return EVFW_ISA_AVX512;
    return EVFW_ISA_AVX512VBMI;
}
#else
enum evfw_isa best_isa(void) {
    return EVFW_ISA_SCALAR;
}
#endif
