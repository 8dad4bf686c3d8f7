"""The time that the preload adds to a process that never uses CUDA."""

import os
import statistics
import time

from harness import LIBRARY
from measuring import print_table, spread

PAIRS = 300


def seconds_of_true(environment):
    start = time.perf_counter()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
    return time.perf_counter() - start


def measure(folder, launches):
    preloaded = {"LD_PRELOAD": str(LIBRARY), "GPUMEMTRACE_DIR": str(folder)}
    plain, added = [], []
    for _ in range(launches):
        pairs = [(seconds_of_true({}), seconds_of_true(preloaded)) for _ in range(PAIRS)]
        plain.append(statistics.median(without for without, _ in pairs))
        added.append(statistics.median(with_ours - without for without, with_ours in pairs))
    print_table(
        ["Process", "Alone, ms", "gpumemtrace adds, ms"], [["`true`", spread(plain, 1e3), spread(added, 1e3)]]
    )
