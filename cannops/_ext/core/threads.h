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

static inline long thread_id(void) { return syscall(SYS_gettid); }
static inline int thread_exists(long id) { return syscall(SYS_tgkill, getpid(), id, 0) == 0; }

#endif
