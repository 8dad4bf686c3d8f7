"""The job behind the golden traces. It causes every type of record, and notes what PyTorch itself saw.

Run it as RANK=0, which is killed with its tail staged, and as RANK=1, which exits. Use one output folder, and
GPUMEMTRACE_RUN=golden, RING=4MiB, CONVERT=off, CYCLES=on and DUMP_ON=oom,region.
"""

import ctypes
import gc
import json
import os
import random
import signal
import time

import gpumemtrace
import simulator
import torch

rank = int(os.environ["RANK"])
torch.cuda.memory._record_memory_history(stacks="python")
model = torch.nn.Linear(256, 256, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
leaked = []


def train(steps):
    for _ in range(steps):
        model(torch.ones(64, 256, device="cuda")).sum().backward()
        leaked.append(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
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


def fill_a_segment():
    for _ in range(110):
        with torch.profiler.record_function(random.randbytes(2000).hex()):
            pass
    for _ in range(3):
        time.sleep(0.5)
        train(1)


train(20)
kept = cause_rare_events()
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
