/* The roof: a plain copy on several threads, by memcpy or by non-temporal stores. */
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

enum { LINE = 64, MAX_THREADS = 256 };

struct share {
  char *to;
  const char *from;
  size_t bytes;
  int stream;
};

/* Both pointers are aligned to a line, and bytes is a whole number of lines. */
static void stream(char *to, const char *from, size_t bytes) {
#if defined(__AVX512F__)
  for (size_t k = 0; k < bytes; k += 64)
    _mm512_stream_si512((void *)(to + k), _mm512_load_si512(from + k));
  _mm_sfence();
#elif defined(__AVX__)
  for (size_t k = 0; k < bytes; k += 32)
    _mm256_stream_si256((void *)(to + k), _mm256_load_si256((const void *)(from + k)));
  _mm_sfence();
#elif defined(__aarch64__)
  for (size_t k = 0; k < bytes; k += 32)
    __asm__ volatile("ldp q0, q1, [%1]\n stnp q0, q1, [%0]"
                     :
                     : "r"(to + k), "r"(from + k)
                     : "v0", "v1", "memory");
#else
  memcpy(to, from, bytes);
#endif
}

static void *copy_share(void *argument) {
  struct share *share = argument;
  if (share->stream)
    stream(share->to, share->from, share->bytes);
  else
    memcpy(share->to, share->from, share->bytes);
  return NULL;
}

/* Gives 0, or the error of a thread that did not start. */
int copy(char *to, const char *from, size_t bytes, int threads, int streaming) {
  struct share shares[MAX_THREADS];
  pthread_t ids[MAX_THREADS];
  size_t lines = bytes / LINE;
  int started = 1, error = 0;
  if (threads > MAX_THREADS) threads = MAX_THREADS;
  for (int t = 0; t < threads; t++) {
    size_t start = lines * t / threads * LINE, stop = lines * (t + 1) / threads * LINE;
    shares[t] = (struct share){to + start, from + start, stop - start, streaming};
  }
  while (started < threads && !(error = pthread_create(&ids[started], NULL, copy_share, &shares[started])))
    started++;
  copy_share(&shares[0]);
  memcpy(to + lines * LINE, from + lines * LINE, bytes % LINE);
  for (int t = 1; t < started; t++) pthread_join(ids[t], NULL);
  return error;
}
