"""The measured job. It answers each line of JSON, [function, arguments...], with one of its own."""

import contextlib
import copy
import ctypes
import functools
import gc
import itertools
import json
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gpumemtrace
import torch

KEPT = []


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


def small_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=1000, hidden_size=256, intermediate_size=512, num_hidden_layers=6, num_attention_heads=4
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config)


def llama():
    model, tokens = small_llama(), torch.zeros(4, 128, dtype=torch.long, device="cuda")
    return training_step(model, lambda: model(tokens, labels=tokens).loss)


def inductor():
    layer = torch.nn.TransformerEncoderLayer(d_model=256, nhead=4, batch_first=True, device="cuda")
    layers = torch.nn.Sequential(*(torch.compile(copy.deepcopy(layer)) for _ in range(12)))
    return training_step(layers, lambda: layers(torch.randn(16, 128, 256, device="cuda")).square().mean())


def new_lengths():
    model, lengths = small_llama(), itertools.count(16)

    def loss():
        tokens = torch.zeros(4, next(lengths), dtype=torch.long, device="cuda")
        return model(tokens, labels=tokens).loss

    return training_step(model, loss)


def decoding():
    model, token = small_llama().eval(), torch.zeros(4, 1, dtype=torch.long, device="cuda")

    @torch.no_grad()
    def eight_tokens():
        cache = None
        for _ in range(8):
            cache = model(token, past_key_values=cache, use_cache=True).past_key_values

    return eight_tokens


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


def driver_calls(pairs):
    KEPT.append(torch.empty(1, device="cuda"))  # makes the context
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    allocate, free, size = driver.cuMemAlloc_v2, driver.cuMemFree_v2, ctypes.c_size_t(4096)

    def step():
        for _ in range(pairs):
            assert allocate(ctypes.byref(address), size) == 0
            free(address)

    return step


@functools.cache
def step_of(workload, *arguments):
    return globals()[workload](*arguments)


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def record_history(stacks, max_entries):
    torch.cuda.memory._record_memory_history(stacks=stacks, max_entries=max_entries)


def seconds_of_step(*workload):
    step = step_of(*workload)
    step()  # Untimed, to take the processor's caches back from the other jobs.
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def allocations_of_step(workload):
    step_of(workload)()
    before = allocations()
    step_of(workload)()
    return allocations() - before


def seconds_per_allocation(workload):
    step_of(workload)
    before = allocations()
    seconds = seconds_of_step(workload)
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


def slowest_of_kept_allocations(count):
    like, slowest = torch.empty(1, device="cuda"), 0
    KEPT.extend([None] * count)
    gc.disable()  # its passes over a million tensors would be the slowest
    for place in range(count):
        start = time.perf_counter()
        KEPT[place] = torch.empty_like(like)
        slowest = max(slowest, time.perf_counter() - start)
    return slowest


def slowest_of_passing_allocations(count):
    like, slowest = torch.empty(1, device="cuda"), 0
    for _ in range(count):
        start = time.perf_counter()
        torch.empty_like(like)
        slowest = max(slowest, time.perf_counter() - start)
    return slowest


def stall_of_trigger(kind):
    """For as long as the job's thread is away."""

    def run_out_of_memory():
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 50, device="cuda")

    trigger = {
        "step": gpumemtrace.step,
        "call": lambda: gpumemtrace.dump("asked"),
        "signal": lambda: signal.raise_signal(signal.SIGRTMIN + 7),
        "oom": run_out_of_memory,
    }[kind]
    start = time.perf_counter()
    trigger()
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
