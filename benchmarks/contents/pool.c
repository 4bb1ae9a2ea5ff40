/* An allocator that maps fresh pages for each buffer, and now and then unmaps some that were freed. */
#include <string.h>
#include <sys/mman.h>

enum { BUFFER_BYTES = 12 << 20, MOST_FREED = 64 };
static void *freed[MOST_FREED];
static int count, calls;

void read_table(void) {
    if (++calls % 15 == 0 || count == MOST_FREED)
        for (int purged = 0; purged < 5; purged++) munmap(freed[--count], BUFFER_BYTES);
    void *buffer = mmap(0, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    freed[count++] = memset(buffer, 1, BUFFER_BYTES);
}
