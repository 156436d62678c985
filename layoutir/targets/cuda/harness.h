// Calls a launcher on buffers from files: `program FILE OFFSET ORIGIN ... -- SIZE ...`.
//
// Each buffer starts OFFSET bytes past an aligned address, and its first cell is ORIGIN bytes into
// it. The last buffer is the output, and is written back.
#include <string.h>

static cudaError_t launch(char **buffers, int64_t *sizes);

int main(int count, char **words) {
  char *buffers[256], *bytes = nullptr;
  static char names[256][16];
  int64_t sizes[256];
  long length = 0;
  int k = 1, used = 0;
  for (; strcmp(words[k], "--"); k += 3, used++) {
    FILE *file = fopen(words[k], "rb");
    if (!file || fseek(file, 0, SEEK_END) || (length = ftell(file)) < 0) return 2;
    rewind(file);
    snprintf(names[used], sizeof *names, "array %d", used + 1);
    bytes = (char *)guards::allocate(names[used], length, atol(words[k + 1]));
    buffers[used] = bytes + atol(words[k + 2]);
    if ((long)fread(bytes, 1, length, file) != length || fclose(file)) return 2;
  }
  for (int size = k + 1; size < count; size++) sizes[size - k - 1] = atoll(words[size]);
  if (cudaError_t error = launch(buffers, sizes)) {
    fprintf(stderr, "the launcher gave error %d\n", error);
    return 1;
  }
  FILE *file = fopen(words[k - 3], "wb");
  if (!file || (long)fwrite(bytes, 1, length, file) != length || fclose(file)) return 2;
}
