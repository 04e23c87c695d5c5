/* Slow storage for a program that does not know it, loaded with LD_PRELOAD.
 *
 * Every read call on a file whose path starts with SLOW_READS_UNDER first sleeps for SLOW_READS_US microseconds, and
 * adds a byte to the file SLOW_READS_TALLY, which shows that the program's reads really come through here.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static const char *under;
static useconds_t delay_us;
static int tally = -1;

__attribute__((constructor)) static void configure(void) {
    delay_us = atoi(getenv("SLOW_READS_US"));
    tally = open(getenv("SLOW_READS_TALLY"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    under = getenv("SLOW_READS_UNDER");
}

static int is_slow(int fd) {
    struct stat status;
    char link[32], path[PATH_MAX];
    if (!under || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path);
    return length >= (ssize_t)strlen(under) && memcmp(path, under, strlen(under)) == 0;
}

/* Nothing counts as being in the page cache, so a read that may not wait fails. */
#define SLOWED(name, may_wait, parameters, arguments)      \
    ssize_t name parameters {                              \
        static ssize_t(*real) parameters;                  \
        if (!real) real = dlsym(RTLD_NEXT, #name);         \
        if (is_slow(fd)) {                                 \
            if (!(may_wait)) return errno = EAGAIN, -1;    \
            if (write(tally, ".", 1) != 1) abort();        \
            usleep(delay_us);                              \
        }                                                  \
        return real arguments;                             \
    }

SLOWED(read, 1, (int fd, void *to, size_t n), (fd, to, n))
SLOWED(pread64, 1, (int fd, void *to, size_t n, off64_t at), (fd, to, n, at))
SLOWED(readv, 1, (int fd, const struct iovec *to, int n), (fd, to, n))
SLOWED(preadv64, 1, (int fd, const struct iovec *to, int n, off64_t at), (fd, to, n, at))
SLOWED(preadv64v2, !(flags & RWF_NOWAIT), (int fd, const struct iovec *to, int n, off64_t at, int flags),
       (fd, to, n, at, flags))
