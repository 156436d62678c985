/* Runs a kernel once: driver IN_BYTES OUT_BYTES OUT_OFFSET ORDER_BYTES < order and input > output */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int layoutir_run(void *src, void *dst, void *order, int64_t *failure);

int main(int argc, char **argv) {
  if (argc != 5) return 2;
  size_t in = atol(argv[1]), out = atol(argv[2]), offset = atol(argv[3]), words = atol(argv[4]);
  char *order = malloc(words), *src = malloc(in), *dst = aligned_alloc(64, (out + 127) / 64 * 64);
  if (fread(order, 1, words, stdin) != words || fread(src, 1, in, stdin) != in) return 3;
  int64_t failure = 0;
  layoutir_run(src, dst + offset, order, &failure);
  return failure || fwrite(dst + offset, 1, out, stdout) != out;
}
