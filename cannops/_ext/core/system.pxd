# Declarations for threads.h, and for the POSIX calls that Cython does not ship.

cdef extern from "threads.h" nogil:
    const bint CANNOPS_HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    bint runtime_is_llvms()
    long thread_id()
    bint thread_exists(long identity)

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    ctypedef unsigned int pthread_key_t
    ctypedef struct pthread_attr_t:
        pass
    pthread_t pthread_self()
    int pthread_create(pthread_t* thread, const pthread_attr_t* options, void* (*run)(void*) noexcept nogil, void* data)
    int pthread_join(pthread_t thread, void** result)
    int pthread_attr_init(pthread_attr_t* options)
    int pthread_attr_setstacksize(pthread_attr_t* options, size_t size)
    int pthread_attr_setguardsize(pthread_attr_t* options, size_t size)
    int pthread_attr_destroy(pthread_attr_t* options)
    int pthread_key_create(pthread_key_t* key, void (*at_exit)(void*) noexcept nogil)
    void* pthread_getspecific(pthread_key_t key)
    int pthread_setspecific(pthread_key_t key, const void* value)
    int pthread_atfork(void* prepare, void* parent, void (*child)() noexcept nogil)

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t* semaphore, int between_processes, unsigned int value)
    int sem_post(sem_t* semaphore)
    int sem_wait(sem_t* semaphore)
    int sem_trywait(sem_t* semaphore)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "<time.h>" nogil:
    enum: CLOCK_MONOTONIC_COARSE
