/* What threads.pyx needs of the OpenMP runtime, and stand-ins for a build without one. */
#ifndef CANNOPS_THREADS_H
#define CANNOPS_THREADS_H

#ifdef _OPENMP
#include <omp.h>
#define CANNOPS_HAS_OPENMP 1
#else
#define CANNOPS_HAS_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#endif

#endif
