"""faults.py NAME...: runs each named program as a rank of its own, forked so that torch is imported once.

Tests find a line by the comment at its end. PyTorch's own statistics go to rankN.json.
"""

import ctypes
import functools
import gc
import json
import os
import sys
import time
import traceback

import simulator
import torch
from torch import nn

MIB = 1 << 20
STEPS = 12
LIBC = ctypes.CDLL(None)
# Not a function of ours, so that a report names its caller's line.
empty = functools.partial(torch.empty, dtype=torch.uint8, device="cuda")


def raw_malloc(size):
    if LIBC.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size)) != 0:
        raise MemoryError


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(256, 1024)
        self.down = nn.Linear(1024, 256)

    def forward(self, batch):
        hidden = self.up(batch).relu()  # hidden layer
        return self.down(hidden)  # output layer


def train(each_step=lambda step, loss: None, rows=lambda step: 4096, steps=STEPS):
    model = Model().cuda()  # weights
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        batch = torch.zeros(rows(step), 256, device="cuda")  # batch
        loss = model(batch).sum()  # loss
        loss.backward()  # backward
        optimizer.step()
        optimizer.zero_grad()
        each_step(step, loss)


def healthy():
    train()


def one_rank_differs():
    buffer = empty(24 * MIB) if os.environ["RANK"] == "5" else None  # extra buffer
    train()
    return buffer


def healthy_with_cache():
    """Batches of every size, and a cache that is full half way through."""
    cache = {}
    train(
        lambda step, _: cache.update({step % 20: empty(MIB)}),
        rows=lambda step: 64 + step * 7919 % 1000,
        steps=40,
    )


def healthy_with_epochs():
    losses = []
    train(lambda step, loss: losses.append(loss) if step % 12 else losses.clear(), steps=48)


def nearly_full():
    kept = empty(600 * MIB)
    train(lambda step, _: empty(300 * MIB), steps=3)
    return kept


def odd_batch():
    model = torch.nn.Linear(256, 256).cuda()
    for _ in range(3):
        model(torch.zeros(3, 8192, 256, device="cuda")).relu().sum().backward()


def live_tensors():
    train(rows=lambda step: 4096 if step < 2 else 200_000)


def holes():
    """Leaves 100 MiB free in each of eight segments, none of which can be given back."""
    kept = []
    for _ in range(8):
        empty(120 * MIB)
        kept += [empty(100 * MIB), empty(20 * MIB)]
    return kept[1::2]


def fragmentation():
    return holes(), empty(150 * MIB)  # fragmented request


def stream_cache():
    with torch.cuda.stream(torch.cuda.Stream()):
        kept = holes()
    return kept, empty(90 * MIB)


def pending_frees():
    """Outside a capture, PyTorch would wait for the other stream before it gave up."""
    side = torch.cuda.Stream()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        for _ in range(20):
            empty(100 * MIB).record_stream(side)


def graph_pool():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        empty(700 * MIB).zero_()
    return empty(400 * MIB)


def private_pool():
    if not hasattr(torch.cuda, "MemPool"):  # the oldest releases are tested without it
        return None
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(700 * MIB)
    return empty(400 * MIB)


def torch_cache():
    kept = empty(100 * MIB)
    empty(800 * MIB)
    return kept, raw_malloc(200 * MIB)


def libraries():
    kept = empty(200 * MIB)
    raw_malloc(700 * MIB)
    return kept, empty(200 * MIB)


def other_processes():
    kept = empty(200 * MIB)
    simulator.set_other_process_bytes(0, 700 * MIB)
    return kept, empty(200 * MIB)


def oversized_request():
    return empty(MIB), empty(2000 * MIB)


def memory_limit():
    torch.cuda.set_per_process_memory_fraction(0.25)
    return empty(200 * MIB), empty(200 * MIB)


def leak_until_full():
    kept = []
    train(lambda step, _: kept.append(empty(50 * MIB)), steps=100)  # fills the device


def growing_tensors():
    results = empty(0)
    while True:
        results = torch.cat([results, empty(30 * MIB)])  # concatenation


def growing_each_step():
    results = [empty(0)]
    train(lambda step, _: results.append(torch.cat([results.pop(), empty(30 * MIB)])), steps=100)


def wider_layers():
    """Sizes rise here too, but nothing is replaced."""
    return [empty(size * MIB) for size in range(20, 1000, 20)]


def reference_cycle():
    """The collector frees the first steps' garbage, but does not come again in time."""

    class Result:
        def __init__(self):
            self.itself, self.output = self, empty(150 * MIB)  # in a cycle

    def each_step(step, loss):
        Result()
        if step == 3:
            gc.collect()

    gc.disable()
    train(each_step, steps=100)


def kept_losses():
    losses = []
    train(lambda step, loss: losses.append(loss))


def fast_leak():
    kept = []
    train(lambda step, _: kept.append(empty(220 * MIB)))  # fills it in five steps


def summed_losses():
    class Squashing(nn.Linear):
        def forward(self, batch):
            hidden = super().forward(batch).relu()
            hidden = hidden.tanh()
            return hidden.sigmoid()

    train()
    model, batch, total = Squashing(256, 256).cuda(), torch.zeros(8192, 256, device="cuda"), 0
    while True:
        total += model(batch).sum()


def healthy_with_validation():
    train()
    model = Model().cuda()
    with torch.no_grad():
        return [model(torch.zeros(4096, 256, device="cuda")).argmax(1) for _ in range(20)]


def kept_handles():
    class Properties(ctypes.Structure):
        _fields_ = [(name, ctypes.c_int) for name in ("type", "handle_types", "location", "device")]
        _fields_ += [("rest", ctypes.c_char * 16)]

    def create(step, loss):
        handle, properties = ctypes.c_uint64(), Properties(type=1, location=1)
        arguments = (
            ctypes.byref(handle),
            ctypes.c_size_t(2 * MIB),
            ctypes.byref(properties),
            ctypes.c_uint64(),
        )
        assert ctypes.CDLL("libcuda.so.1").cuMemCreate(*arguments) == 0  # handle

    train(create)


def leak_without_steps():
    kept = []
    for _ in range(10):
        kept.append(empty(MIB))  # request's buffer
        for _ in range(10):
            empty(3 * MIB)
        time.sleep(0.26)  # The history takes four samples a second.


def hostile_names():
    source = "def allocate(): return empty(64 * MIB)"
    exec(
        compile(source, sys.argv[0] + "/=1+\"',\x1b[2J\n<img src=x onerror=alert(1)><!--<script>.py", "exec"),
        globals(),
    )
    allocate.__code__ = allocate.__code__.replace(co_name="</script>")  # noqa: F821
    return allocate()  # noqa: F821


def run(program, rank):
    os.environ["RANK"] = str(rank)
    status = 0
    try:
        program()
    except (torch.cuda.OutOfMemoryError, MemoryError):
        status = 1
    except Exception:
        traceback.print_exc()
        status = 2
    with open(f"rank{rank}.json", "w") as file:
        json.dump(torch.cuda.memory_stats(), file)
    LIBC.exit(status)


def run_each(programs):
    import torch._dynamo  # noqa: F401  Else every child's optimizer would import it.

    for rank, program in enumerate(programs):
        if (child := os.fork()) == 0:
            run(program, rank)
        print(program.__name__, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    run_each(globals()[name] for name in sys.argv[1:])
