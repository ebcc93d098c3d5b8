/* A preloaded library that makes the file system misbehave. Each variable holds a part of a path.
 *
 *   REFUSE_MAP   mmap of such a file fails with EPERM, once MAPS_ALLOWED (default 0) have worked
 *   STALL_READ   pread of such a file never returns, once a file named "stall" exists
 *   SLOW_READ    pread of such a file takes 0.05 s
 *   DISK_FULL    write to such a file stops half way with ENOSPC, once a file named "full" exists
 *   SLOW_WRITE   write to such a file takes 0.2 s
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int is_target(const char *variable, int fd) {
    const char *part = getenv(variable);
    char link[32], path[4096] = {0};
    if (!part || fd < 0) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, part);
}

void *mmap64(void *at, size_t len, int protection, int flags, int fd, off64_t offset) {
    static atomic_int maps;
    const char *allowed = getenv("MAPS_ALLOWED");
    if (is_target("REFUSE_MAP", fd) && maps++ >= (allowed ? atoi(allowed) : 0)) {
        errno = EPERM;
        return MAP_FAILED;
    }
    return REAL(mmap64)(at, len, protection, flags, fd, offset);
}

ssize_t pread64(int fd, void *bytes, size_t len, off64_t offset) {
    if (is_target("STALL_READ", fd) && access("stall", F_OK) == 0)
        for (;;) pause();
    if (is_target("SLOW_READ", fd)) usleep(50000);
    return REAL(pread64)(fd, bytes, len, offset);
}

ssize_t write(int fd, const void *bytes, size_t len) {
    if (is_target("SLOW_WRITE", fd)) usleep(200000);
    if (is_target("DISK_FULL", fd) && access("full", F_OK) == 0) {
        (void)!REAL(write)(fd, bytes, len / 2);
        errno = ENOSPC;
        return -1;
    }
    return REAL(write)(fd, bytes, len);
}
