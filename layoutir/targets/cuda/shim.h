// Stands in for <cuda_runtime.h>, so that a kernel's source and launcher run on the host unchanged.
//
// Blocks run in turn. Threads are fibers that switch at each barrier, or with -DREAL_THREADS, which
// the sanitizers need, threads of the system.
#pragma once
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

#define VECTORS(name, T)                                         \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };             \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };       \
  static inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uint, unsigned) VECTORS(int, int) VECTORS(float, float)
#undef VECTORS
template <class T> static inline T min(T a, T b) { return a < b ? a : b; }
template <class T> static inline T max(T a, T b) { return a > b ? a : b; }
static inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  uint64_t both = (uint64_t)high << 32 | low;
  unsigned word = 0;
  for (int k = 0; k < 4; k++) word |= (unsigned)(both >> 8 * (selector >> 4 * k & 7) & 255) << 8 * k;
  return word;
}

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  size_t count() const { return (size_t)x * y * z; }
  dim3 index(size_t k) const { return dim3(k % x, k / x % y, k / x / y); }
};
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration };
typedef void *cudaStream_t;

namespace shim {
enum { MOST_THREADS = 1024, MOST_IN_Y_OR_Z = 65535, STACK_BYTES = 256 << 10 };
static void (*kernel)();
static dim3 grid, block;
static unsigned threads;
}  // namespace shim

static thread_local dim3 threadIdx, blockIdx;

namespace shim {
#ifdef REAL_THREADS
static pthread_barrier_t inside, between;

static inline void synchronise() { pthread_barrier_wait(&inside); }

static void *run_thread(void *number) {
  threadIdx = block.index((uintptr_t)number);
  for (size_t k = 0; k < grid.count(); k++) {
    blockIdx = grid.index(k);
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
static unsigned running;

static inline void synchronise() {
  waiting[running] = true;
  swapcontext(&fibers[running], &scheduler);
}

// Runs each thread to its next barrier or its end, and gives how many stand at a barrier.
static unsigned advance() {
  unsigned count = 0;
  for (running = 0; running < threads; running++) {
    threadIdx = block.index(running);
    waiting[running] = false;
    swapcontext(&scheduler, &fibers[running]);
    count += waiting[running];
  }
  return count;
}

static void run_fiber() {
  for (;;) {
    kernel();
    swapcontext(&fibers[running], &scheduler);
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
  for (size_t k = 0; k < grid.count(); k++) {
    blockIdx = grid.index(k);
    while (unsigned count = advance())
      if (count != threads) {
        fputs("only some threads of a block reach a barrier\n", stderr);
        exit(1);
      }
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
  if (!grid.count() || grid.x > INT32_MAX || max(grid.y, grid.z) > shim::MOST_IN_Y_OR_Z ||
      !block.count() || block.count() > shim::MOST_THREADS)
    return cudaErrorInvalidConfiguration;
  static void (*held_function)(Params...);
  static void **held_arguments;
  held_function = function, held_arguments = arguments;
  shim::kernel = [] { shim::call(held_function, held_arguments, std::index_sequence_for<Params...>()); };
  shim::grid = grid, shim::block = block, shim::threads = block.count();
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
