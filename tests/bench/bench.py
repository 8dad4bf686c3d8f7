"""Measures gpumemtrace beside PyTorch's built-in recorder. docs/performance.md explains the figures."""

import argparse
import importlib
import tempfile
from pathlib import Path

from harness import REAL_GPUS

# Each is imported only when it runs, since another Python may lack what the others need.
PARTS = ("overhead", "direct_calls", "footprint", "many_blocks", "start_up", "scaling", "replays", "explorer")

parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append", help="run this part; may be repeated")
parser.add_argument("--launches", type=int, default=5, help="repeats, each with new processes (default: 5)")
arguments = parser.parse_args()
if arguments.launches < 1:
    parser.error("--launches must be at least 1")

print(f"On {'a GPU' if REAL_GPUS else 'the simulated device'}.", end=" ")
print(f"Each figure is the median of {arguments.launches} launches (lowest to highest).")
for name in arguments.only or PARTS:
    with tempfile.TemporaryDirectory(prefix="gpumemtrace-bench-") as folder:
        importlib.import_module(name).measure(Path(folder), arguments.launches)
