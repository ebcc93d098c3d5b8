/* Counts a program's calls of glibc's allocator, and prints the count to stdout as JSON at exit.
 *
 *   cc -O2 -shared -fPIC -o count_allocations.so count_allocations.c
 *   LD_PRELOAD=./count_allocations.so PROGRAM
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static atomic_ulong calls;

void *malloc(size_t size) { return calls++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return calls++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return calls++, __libc_realloc(old, size); }

int posix_memalign(void **out, size_t alignment, size_t size) {
    calls++;
    *out = __libc_memalign(alignment, size);
    return *out ? 0 : ENOMEM;
}

/* MPI may start a daemon, which must not print a count of its own. */
__attribute__((constructor)) static void spare_children(void) { unsetenv("LD_PRELOAD"); }

__attribute__((destructor)) static void report(void) {
    printf("{\"allocations\":%lu}\n", atomic_load(&calls));
}
