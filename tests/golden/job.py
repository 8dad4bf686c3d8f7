"""The job behind the golden traces. It causes every type of record, and notes what PyTorch itself saw.

Run it as RANK=0, which is killed with its tail staged, and as RANK=1, which exits. Use one output folder, and
GPUMEMTRACE_RUN=golden, RING=4MiB, CONVERT=off, CYCLES=on and DUMP_ON=oom,region, on a device of 16 GiB. Its
argument is the tests' pluggable_allocator.so. A trace has the paths of the job and its libraries, so mount
them all under /opt/golden, where no reader will find them.
"""

import ctypes
import gc
import json
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gpumemtrace
import simulator
import torch

rank = int(os.environ["RANK"])
torch.cuda.memory._record_memory_history(stacks="python")
model = torch.nn.Linear(256, 256, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
leaked = []
leaker = ThreadPoolExecutor(1)  # so that the leak has one stack, whoever calls train()


def train(steps):
    for _ in range(steps):
        model(torch.ones(64, 256, device="cuda")).sum().backward()
        leaked.append(leaker.submit(lambda: torch.empty(1 << 20, dtype=torch.uint8, device="cuda")).result())
        optimizer.step()
        optimizer.zero_grad()


def cause_rare_events():
    ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(3_000_000))
    pinned = torch.empty(1 << 20, dtype=torch.uint8, pin_memory=True)
    cycle = [torch.empty(5 << 20, dtype=torch.uint8, device="cuda")]
    cycle.append(cycle)
    del cycle
    gc.collect()
    with gpumemtrace.region("query/1"), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        pooled = torch.empty(1000, device="cuda")
    try:
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        simulator.hold_events(True)
    torch.empty(7 << 20, dtype=torch.uint8, device="cuda").record_stream(torch.cuda.Stream())
    return pinned, graph, pooled


def use_controls_and_sleep():
    torch.cuda.set_per_process_memory_fraction(0.75)
    torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")
    torch.cuda.empty_cache()
    plugin = torch.cuda.memory.CUDAPluggableAllocator(sys.argv[1], "sleeping_allocate", "sleeping_free")
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(plugin.allocator())):
        sleeper = torch.empty(40 << 20, dtype=torch.uint8, device="cuda")
    ctypes.CDLL(sys.argv[1]).fall_asleep()
    return plugin, pool, sleeper


def run_compiled():
    return torch.compile(lambda ones: ones.sin(), backend="aot_eager")(torch.ones(11, 13, device="cuda"))


def fill_a_segment():
    for _ in range(110):
        with torch.profiler.record_function(random.randbytes(2000).hex()):
            pass
    for _ in range(3):
        time.sleep(0.5)
        train(1)


train(20)
compiled = run_compiled()
asleep = use_controls_and_sleep()
kept = cause_rare_events()
gpumemtrace.dump("held", holders=True)
if rank == 0:
    fill_a_segment()
train(3)

statistics = torch.cuda.memory_stats()
expected = {
    "peaks": {name: statistics[f"{name}_bytes.all.peak"] for name in ("allocated", "requested", "reserved")},
    "events": [
        [e["action"], e.get("addr"), e["size"], e["stream"], [[f["name"], f["line"]] for f in e["frames"]]]
        for e in torch.cuda.memory._snapshot()["device_traces"][0]
        if e["action"] not in ("snapshot", "annotate")
    ],
}
with open(f"rank{rank}.json", "w") as file:
    json.dump(expected, file)
if rank == 0:
    os.kill(os.getpid(), signal.SIGKILL)
