// Stands in for <cuda_runtime.h>, so that a kernel's source and launcher run on the host unchanged.
//
// Blocks run in turn. Threads are fibers that switch at each barrier, or with -DREAL_THREADS, which
// the sanitizers need, threads of the system.
#pragma once
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
static inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
template <class T> static inline T min(T a, T b) { return a < b ? a : b; }
template <class T> static inline T max(T a, T b) { return a > b ? a : b; }

struct dim3 { unsigned x; dim3(unsigned x = 1) : x(x) {} };
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration };
typedef void *cudaStream_t;

namespace shim {
struct Index { unsigned x; };
enum { MOST_THREADS = 1024, STACK_BYTES = 256 << 10 };
static void (*kernel)();
static unsigned blocks, threads;
}  // namespace shim

static thread_local shim::Index threadIdx, blockIdx;

namespace shim {
#ifdef REAL_THREADS
static pthread_barrier_t inside, between;

static inline void synchronise() { pthread_barrier_wait(&inside); }

static void *run_thread(void *number) {
  threadIdx.x = (uintptr_t)number;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    kernel();
    pthread_barrier_wait(&between);
  }
  return nullptr;
}

static void run_grid() {
  static pthread_t ids[MOST_THREADS];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 4 * STACK_BYTES);
  pthread_barrier_init(&inside, nullptr, threads);
  pthread_barrier_init(&between, nullptr, threads);
  for (uintptr_t k = 0; k < threads; k++)
    if (pthread_create(&ids[k], &small, run_thread, (void *)k)) abort();
  for (unsigned k = 0; k < threads; k++) pthread_join(ids[k], nullptr);
}
#else
static ucontext_t scheduler, fibers[MOST_THREADS];
static bool waiting[MOST_THREADS];

static inline void synchronise() {
  waiting[threadIdx.x] = true;
  swapcontext(&fibers[threadIdx.x], &scheduler);
}

// Runs each thread to its next barrier or its end, and gives how many stand at a barrier.
static unsigned advance() {
  unsigned count = 0;
  for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
    waiting[threadIdx.x] = false;
    swapcontext(&scheduler, &fibers[threadIdx.x]);
    count += waiting[threadIdx.x];
  }
  return count;
}

static void run_fiber() {
  for (;;) {
    kernel();
    swapcontext(&fibers[threadIdx.x], &scheduler);
  }
}

static void run_grid() {
  char *stacks = (char *)malloc((size_t)threads * STACK_BYTES);
  for (unsigned k = 0; k < threads; k++) {
    getcontext(&fibers[k]);
    fibers[k].uc_stack.ss_sp = stacks + (size_t)k * STACK_BYTES;
    fibers[k].uc_stack.ss_size = STACK_BYTES;
    makecontext(&fibers[k], run_fiber, 0);
  }
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    while (unsigned count = advance())
      if (count != threads) {
        fputs("only some threads of a block reach a barrier\n", stderr);
        exit(1);
      }
  free(stacks);
}
#endif

template <class... Params, size_t... K>
static void call(void (*function)(Params...), void **arguments, std::index_sequence<K...>) {
  function(*(Params *)arguments[K]...);
}
}  // namespace shim

template <class... Params>
static cudaError_t cudaLaunchKernel(void (*function)(Params...), dim3 grid, dim3 block,
                                    void **arguments, size_t, cudaStream_t) {
  if (grid.x < 1 || grid.x > INT32_MAX || block.x > shim::MOST_THREADS)
    return cudaErrorInvalidConfiguration;
  static void (*held_function)(Params...);
  static void **held_arguments;
  held_function = function, held_arguments = arguments;
  shim::kernel = [] { shim::call(held_function, held_arguments, std::index_sequence_for<Params...>()); };
  shim::blocks = grid.x, shim::threads = block.x;
  shim::run_grid();
  return cudaSuccess;
}

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static
#define __syncthreads() shim::synchronise()
// TVM writes it after `__shared__`, where the keyword may not stand.
#define alignas(n) __attribute__((aligned(n)))
