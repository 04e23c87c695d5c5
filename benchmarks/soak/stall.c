/* Storage that stops answering, for a program that does not know it. Loaded with LD_PRELOAD.
 *
 * Opening a path that starts with STALL_UNDER, or asking for its length and time, first waits for a shared lock on the
 * file STALL_GATE. So storage stalls for as long as somebody holds that lock exclusively.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static void wait_at_gate(const char *path) {
    const char *under = getenv("STALL_UNDER");
    if (strncmp(path, under, strlen(under)) != 0) return;
    int gate = openat(AT_FDCWD, getenv("STALL_GATE"), O_RDONLY | O_CLOEXEC);
    flock(gate, LOCK_SH);
    close(gate);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    wait_at_gate(path);
    return openat64(AT_FDCWD, path, flags, mode);
}

int stat64(const char *path, struct stat64 *status) {
    wait_at_gate(path);
    return fstatat64(AT_FDCWD, path, status, 0);
}
