/* Which instruction-set levels the processor and the operating system can run. */
#ifndef CANNOPS_CPU_H
#define CANNOPS_CPU_H

#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>

static int has_all(unsigned found, unsigned wanted) { return (found & wanted) == wanted; }

/* Not __builtin_cpu_supports: it reports nothing for a vendor that it does not know, such as Hygon. */
static int runs_x86_64_v3(void) {
    const unsigned basic = bit_SSE3 | bit_SSSE3 | bit_FMA | bit_CMPXCHG16B | bit_SSE4_1 | bit_SSE4_2 |
                           bit_MOVBE | bit_POPCNT | bit_OSXSAVE | bit_AVX | bit_F16C;
    const unsigned lahf_and_lzcnt = 0x21, xmm_and_ymm_state = 0x6;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, basic)) return 0;
    if (!__get_cpuid(0x80000001, &a, &b, &c, &d) || !has_all(c, lahf_and_lzcnt)) return 0;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_BMI | bit_AVX2 | bit_BMI2)) return 0;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0)); /* the registers that the operating system saves */
    return has_all(a, xmm_and_ymm_state);
}
#else
static int runs_x86_64_v3(void) { return 0; }
#endif

static int processor_runs(const char *level) {
    return !strcmp(level, "baseline") || (!strcmp(level, "x86-64-v3") && runs_x86_64_v3());
}

#endif
