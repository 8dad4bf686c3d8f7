/* Preloaded, it makes the disk misbehave for as long as a file in the working folder names the fault. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

static int has(const char* fault) { return access(fault, F_OK) == 0; }

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  while (has("stalled")) usleep(1000);
  if (!has("full")) return syscall(SYS_pwrite64, fd, bytes, size, offset);
  errno = ENOSPC;
  return -1;
}

int statvfs(const char* path, struct statvfs* disk) {
  const int result = ((int (*)(const char*, struct statvfs*))dlsym(RTLD_NEXT, "statvfs"))(path, disk);
  if (has("nearly-full")) disk->f_bavail = 100;
  return result;
}

int statfs(const char* path, struct statfs* disk) {
  const int result = (int)syscall(SYS_statfs, path, disk);
  if (has("nfs")) disk->f_type = 0x6969;
  return result;
}
