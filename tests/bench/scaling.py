"""The commands on long runs and on many ranks, made by repeating a recorded step of the transformer."""

import shutil
import subprocess

from harness import BUILD, MIB
from measuring import Worker, print_table, run_command, spread

MILLION = 1_000_000
RANKS = 512


def measure(folder, launches):
    worker = Worker(folder / "recorded", "ours")
    worker.call("run_for", "transformer", 100_000)
    worker.finish()
    out, pickle = folder / "long", folder / "long.pickle"
    rows = []

    def lengthen(events, ranks=1):
        shutil.rmtree(out, ignore_errors=True)
        arguments = [*worker.job.traces(), out / "traces", events, ranks]
        subprocess.run([BUILD / "tests/bench/lengthen_trace", *map(str, arguments)], check=True)

    def add_row(title, *arguments):
        runs = []
        for _ in range(launches):
            runs.append(run_command(*arguments))
            pickle.unlink(missing_ok=True)
        seconds, resident = zip(*runs, strict=True)
        rows.append([title, spread(seconds), f"{max(resident) / MIB:.0f}"])

    for millions in (1, 10, 100):
        lengthen(millions * MILLION)
        add_row(f"`convert --all`, {millions} million events", "convert", out, "--all", "-o", pickle)
    add_row("`convert --last 300000` of those 100 million", "convert", out, "--last", 300_000, "-o", pickle)
    add_row("`report` on them", "report", out)
    lengthen(MILLION, RANKS)
    add_row(f"`report` on {RANKS} ranks of a million events", "report", out)
    print_table(["Command", "Seconds", "Peak RAM, MiB"], rows)
