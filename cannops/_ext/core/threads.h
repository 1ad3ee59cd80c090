/* What the threads need of OpenMP, with stand-ins for a build without it, and of the compiler and Linux. */
#ifndef CANNOPS_THREADS_H
#define CANNOPS_THREADS_H

#include <sys/syscall.h>
#include <unistd.h>

#ifdef _OPENMP
#include <omp.h>
#define CANNOPS_HAS_OPENMP 1
#else
#define CANNOPS_HAS_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#endif

/* Only LLVM's and Intel's runtimes have this function. Either may stand in for GCC's, as in a conda environment. */
extern int kmp_get_blocktime(void) __attribute__((weak));
static inline int runtime_is_llvms(void) { return kmp_get_blocktime != 0; }

static inline long thread_id(void) { return syscall(SYS_gettid); }
static inline int thread_exists(long id) { return syscall(SYS_tgkill, getpid(), id, 0) == 0; }

#endif
