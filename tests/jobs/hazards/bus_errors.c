// bus_errors HANDLER EVENT: a job with its own way with SIGBUS, whose staging file or own file is truncated.
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "host.h"

static struct sigaction earlier;
static char* own_page;

static void tell(const char* line) { REQUIRE(write(STDOUT_FILENO, line, strlen(line)) > 0); }

// As Python's faulthandler does.
static void report_and_raise(int number) {
  tell("reported\n");
  sigaction(number, &earlier, NULL);
  raise(number);
}

static void mend(int number, siginfo_t* info, void* context) {
  REQUIRE(number == SIGBUS && context);
  if (info->si_code <= 0) return tell("was sent\n");
  REQUIRE(info->si_addr == own_page);
  REQUIRE(mmap(own_page, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == own_page);
  tell("mended\n");
}

static void set_up(const char* handler, const sigset_t* bus) {
  const struct sigaction reporting = {.sa_handler = report_and_raise, .sa_flags = SA_NODEFER};
  const struct sigaction mending = {.sa_sigaction = mend, .sa_flags = SA_SIGINFO};
  if (strstr(handler, "report")) sigaction(SIGBUS, &reporting, &earlier);
  if (strstr(handler, "mend")) sigaction(SIGBUS, &mending, &earlier);
  if (strstr(handler, "ignore")) signal(SIGBUS, SIG_IGN);
  if (strstr(handler, "block")) sigprocmask(SIG_BLOCK, bus, NULL);
}

// Long enough for the recorder to notice a change.
static void work(void) {
  usleep(30000);
  allocate_and_free(5);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 3 && setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  const char *handler = argv[1], *event = argv[2];
  sigset_t bus;
  sigemptyset(&bus);
  sigaddset(&bus, SIGBUS);
  if (!strstr(handler, "late") && !strstr(handler, "sudden")) set_up(handler, &bus);
  allocate(1001);
  if (strstr(handler, "late")) set_up(handler, &bus);
  work();
  if (strstr(handler, "undone")) sigaction(SIGBUS, &earlier, NULL);
  work();
  if (strstr(handler, "sudden")) set_up(handler, &bus);

  glob_t staging;
  if (strstr(event, "truncate") && glob("gpumemtrace-out/traces/*/staging", 0, NULL, &staging) == 0) {
    REQUIRE(truncate(staging.gl_pathv[0], 0) == 0);
    fputs("cut the file short\n", stderr);
  }
  allocate(1002);
  if (strstr(event, "fault")) {
    own_page = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0);
    *own_page = 1;
  }
  if (strstr(event, "send")) {
    kill(getpid(), SIGBUS);
    work();
    if (strstr(handler, "block")) REQUIRE(sigwaitinfo(&bus, NULL) == SIGBUS);
  }
  allocate(1003);
}
