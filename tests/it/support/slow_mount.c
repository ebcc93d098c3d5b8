// A read-only FUSE mount of a folder, on which every open and read takes 5 ms, as over a network.
//
//   cc slow_mount.c $(pkg-config --cflags --libs fuse3) -o slow_mount
//   slow_mount FOLDER CONTROL MOUNT_POINT        (it serves until SIGTERM, and then unmounts)
//
// While CONTROL/stall exists, nothing is answered. CONTROL/overlap holds the most requests that
// have been waiting at once since it was last removed. While CONTROL/evict exists, opening a file
// drops its pages.
#define FUSE_USE_VERSION 31
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DELAY_US = 5000 };

static int folder, control;
static int waiting, most_waiting;
static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;

static const char *relative(const char *path) { return path[1] ? path + 1 : "."; }

static int is_in_control(const char *name) { return faccessat(control, name, F_OK, 0) == 0; }

static void count_waiting(int change) {
    pthread_mutex_lock(&counting);
    waiting += change;
    if (change > 0 && (waiting > most_waiting || !is_in_control("overlap"))) {
        most_waiting = waiting;
        int file = openat(control, "overlap", O_WRONLY | O_CREAT, 0644);
        dprintf(file, "%4d", most_waiting);
        close(file);
    }
    pthread_mutex_unlock(&counting);
}

// A request that is interrupted gets its answer, or its process could not even be killed.
static int delay(void) {
    count_waiting(1);
    do {
        usleep(DELAY_US);
    } while (is_in_control("stall") && !fuse_interrupted());
    count_waiting(-1);
    return fuse_interrupted() ? -EINTR : 0;
}

static int slow_getattr(const char *path, struct stat *found, struct fuse_file_info *file) {
    (void)file;
    return fstatat(folder, relative(path), found, 0) == 0 ? 0 : -errno;
}

static int slow_readdir(const char *path, void *buffer, fuse_fill_dir_t fill, off_t offset,
                        struct fuse_file_info *file, enum fuse_readdir_flags flags) {
    (void)offset, (void)file, (void)flags;
    DIR *entries = fdopendir(openat(folder, relative(path), O_RDONLY | O_DIRECTORY));
    if (!entries) return -errno;
    for (struct dirent *entry; (entry = readdir(entries));) {
        fill(buffer, entry->d_name, NULL, 0, 0);
    }
    closedir(entries);
    return 0;
}

static int slow_open(const char *path, struct fuse_file_info *file) {
    (void)path;
    // As network file systems do for a file that has not changed.
    file->keep_cache = !is_in_control("evict");
    return delay();
}

static int slow_read(const char *path, char *buffer, size_t size, off_t offset,
                     struct fuse_file_info *file) {
    (void)file;
    int failure = delay();
    if (failure) return failure;
    int backing = openat(folder, relative(path), O_RDONLY);
    ssize_t len = pread(backing, buffer, size, offset);
    int result = len < 0 ? -errno : (int)len;
    close(backing);
    return result;
}

static void *slow_init(struct fuse_conn_info *connection, struct fuse_config *config) {
    connection->max_background = 64;
    connection->congestion_threshold = 64;
    config->use_ino = 1;
    config->intr = 1;
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 4) {
        fprintf(stderr, "usage: slow_mount FOLDER CONTROL MOUNT_POINT\n");
        return 2;
    }
    folder = open(arguments[1], O_RDONLY | O_DIRECTORY);
    control = open(arguments[2], O_RDONLY | O_DIRECTORY);
    const struct fuse_operations operations = {
        .init = slow_init,
        .getattr = slow_getattr,
        .readdir = slow_readdir,
        .open = slow_open,
        .read = slow_read,
    };
    char *options[] = {arguments[0], "-f", "-o", "ro,max_threads=128,max_idle_threads=128", arguments[3], NULL};
    return fuse_main(5, options, &operations, NULL);
}
