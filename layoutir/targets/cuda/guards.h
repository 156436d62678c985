// Arrays between wide stretches of memory whose use the address sanitizer reports.
//
// Its own guards are as narrow as 32 bytes. An index that is a row too far jumps over those, into
// another array or the emulator's own data.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <atomic>

#ifdef SANITIZE_ADDRESS
#include <sanitizer/asan_interface.h>
#endif

namespace guards {
enum { WIDTH = 1 << 20, ALIGNMENT = 256, MOST_ARRAYS = 1024 };
static struct { const char *name; char *start; long length; } arrays[MOST_ARRAYS];
static std::atomic<int> count;

// The array starts `offset` bytes past an aligned address, and is never freed.
static void *allocate(const char *name, long length, long offset = 0) {
  char *block;
  int number = count++;
  if (number >= MOST_ARRAYS || posix_memalign((void **)&block, ALIGNMENT, 2 * WIDTH + offset + length))
    abort();
  char *start = block + WIDTH + offset;
#ifdef SANITIZE_ADDRESS
  __asan_poison_memory_region(block, start - block);
  __asan_poison_memory_region(start + length, WIDTH);
#endif
  arrays[number] = {name, start, length};
  return start;
}
}  // namespace guards

#ifdef SANITIZE_ADDRESS
// The sanitizer's own report says only "use-after-poison".
extern "C" void __asan_on_error() {
  for (auto &array : guards::arrays) {
    long at = (intptr_t)__asan_get_report_address() - (intptr_t)array.start;
    if (array.start && -guards::WIDTH <= at && at < array.length + guards::WIDTH)
      fprintf(stderr, "out of bounds: an access at byte %ld of %s, which has %ld bytes\n", at,
              array.name, array.length);
  }
}
#endif
