"""The measured job. It answers each line of JSON, [function, arguments...], with one of its own."""

import contextlib
import functools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gpumemtrace
import torch


def training_step(model, loss):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def transformer():
    layer = torch.nn.TransformerEncoderLayer(d_model=256, nhead=4, batch_first=True, device="cuda")
    model = torch.nn.TransformerEncoder(layer, num_layers=12)
    return training_step(model, lambda: model(torch.randn(16, 128, 256, device="cuda")).square().mean())


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=1000, hidden_size=256, intermediate_size=512, num_hidden_layers=6, num_attention_heads=4
    )
    with torch.device("cuda"):
        model = LlamaForCausalLM(config)
        tokens = torch.zeros(4, 128, dtype=torch.long)
    return training_step(model, lambda: model(tokens, labels=tokens).loss)


def deep_loop():
    like = torch.empty(256, device="cuda")

    def descend(depth):
        if depth:
            return descend(depth - 1)
        for _ in range(2000):
            torch.empty_like(like)
        return None

    return lambda: descend(40)


def four_threads():
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64, device="cuda") for _ in range(8)))
    batch = torch.empty(4, 64, device="cuda")
    pool = ThreadPoolExecutor(4)

    @torch.no_grad()
    def serve(_):
        for _ in range(25):
            model(batch)

    return lambda: list(pool.map(serve, range(4)))


@functools.cache
def step_of(workload):
    return globals()[workload]()


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def record_history(stacks, max_entries):
    torch.cuda.memory._record_memory_history(stacks=stacks, max_entries=max_entries)


def seconds_per_allocation(workload):
    step = step_of(workload)
    before = allocations()
    step()  # Untimed, to take the processor's caches back from the other jobs.
    start = time.perf_counter()
    step()
    seconds = time.perf_counter() - start
    return 2 * seconds / (allocations() - before)


def run_for(workload, events):
    """Each allocation makes three events."""
    end = allocations() + events / 3
    while allocations() < end:
        step_of(workload)()


def stall_of_region(workload, events, name):
    with contextlib.ExitStack() as region:
        region.enter_context(gpumemtrace.region(name))
        run_for(workload, events)
        start = time.perf_counter()
    return time.perf_counter() - start


def stall_of_snapshot(path):
    start = time.perf_counter()
    torch.cuda.memory._dump_snapshot(path)
    return time.perf_counter() - start


# A real driver has threads, and with them the C and C++ libraries take locks that they otherwise skip.
threading.Thread(target=threading.Event().wait, daemon=True).start()
for line in sys.stdin:
    function, *arguments = json.loads(line)
    print(json.dumps(globals()[function](*arguments)), flush=True)
