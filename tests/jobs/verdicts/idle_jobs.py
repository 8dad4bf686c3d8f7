"""Jobs that run out of memory because something lies idle, or is there twice."""

import copy
import functools
import os
import time

import torch
import torch.distributed as dist
from parts import Tower, case, linear, ones, sgd, stack, step
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.testing._internal.distributed.fake_pg import FakeStore


@case(right=["release_held"], holder="optimizer")
def next_fold_beside_the_last(fix):
    """`del model` frees nothing while its optimizer lives."""
    for depth in (12, 18):
        model = stack(depth)
        model(ones(64, 2048)).mean().backward()
        optimizer = torch.optim.Adam(model[:12].parameters(), fused=True)
        optimizer.step()
        del model
        if fix == "release_held":
            del optimizer


@case(right=["release_held"], holder="optimizer")
def optimizer_outlives_its_modules(fix):
    """The recorder learns the modules of the weights, but no longer those of the optimizer's state."""
    for depth in (12, 18):
        model = stack(depth)
        model(ones(64, 2048)).mean().backward()
        time.sleep(0.5)
        model(ones(64, 2048))
        time.sleep(0.5)
        optimizer = torch.optim.Adam(model[:12].parameters(), fused=True)
        del model
        optimizer.step()
        if fix == "release_held":
            del optimizer


@case(right=["release_held"], holder="encoder")
def encoder_done_with(fix):
    """A pipeline's first model stays on the device while the second runs."""
    encoder, decoder = stack(30), Tower(4).eval()
    with torch.no_grad():
        prompt = encoder(ones(1, 2048))[:, :512]
        if fix == "release_held":
            encoder.cpu()
        for _ in range(4):
            decoder(ones(1, 32768, 512) + prompt)


@case(right=["release_held"], holder="best")
def best_weights_on_the_device(fix):
    model = stack(16)
    optimizer, best = sgd(model), None
    for number in range(6):
        step(model, optimizer, ones(4096, 2048))
        if number == 2:
            best = {k: v.cpu() if fix == "release_held" else v.clone() for k, v in model.state_dict().items()}
    return best


@case(right=["release_held"], holder="snapshots", leaks=1)
def a_copy_for_each_epoch(fix):
    model, snapshots = stack(6), []
    optimizer = sgd(model)
    for _ in range(12):
        for _ in range(3):
            step(model, optimizer, ones(2048, 2048))
        snapshots.append(copy.deepcopy(model))
        if fix == "release_held":
            snapshots[-1].cpu()


@case(right=["release_held"], holder="output")
def last_output_still_there(fix):
    model = nn.Sequential(linear(256, 256), linear(256, 256), nn.Upsample(scale_factor=64))
    with torch.no_grad():
        for _ in range(4):
            output = model(ones(1, 9216, 256))
            output.amax()
            if fix == "release_held":
                del output


@case(right=["release_held"])
def gradients_cleared_late(fix):
    """zero_grad() between forward and backward leaves the last step's gradients beside the activations."""
    model = stack(20)
    optimizer = sgd(model)
    for _ in range(4):
        loss = model(ones(2816, 2048)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if fix == "release_held":
            optimizer.zero_grad()


@case(right=["release_held"], holder="cache", leaks=1)
def cache_without_a_bound(fix):
    mask = functools.lru_cache(0 if fix == "release_held" else None)(lambda rows: ones(rows, 1024))
    model = stack(2, 1024)
    optimizer = sgd(model)
    for number in range(80):
        rows = 4096 + number * 37 % 101
        step(model, optimizer, ones(rows, 1024) * mask(rows))


@case(right=["release_held"], holder="everything", absent=["no_grad", "checkpointing"])
def results_joined_as_they_come(fix):
    model, everything = stack(2, 1024), ones(0, 1024)
    with torch.no_grad():
        for _ in range(60):
            result = model(ones(4096, 1024))
            everything = torch.cat([everything, result[:1] if fix == "release_held" else result])


@case(right=["release_held"], holder="images")
def data_set_fills_the_device(fix):
    images = torch.empty(768, 256, 1024, device="cpu" if fix == "release_held" else "cuda")
    model = stack(16, 1024)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for first in range(0, 32, 8):
        step(model, optimizer, images[first : first + 8].cuda())


@case(right=["bucket_view"], absent=["no_grad"], capacity=960)
def gradients_beside_their_buckets(fix):
    dist.init_process_group("fake", FakeStore(), rank=int(os.environ["RANK"]), world_size=1000)
    model = nn.parallel.DistributedDataParallel(
        stack(12), init_sync=False, gradient_as_bucket_view=fix == "bucket_view"
    )
    model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(3):
        step(model, optimizer, ones(8, 2048))


@case(right=["fix_shape"], absent=["checkpointing", "lower_precision", "shard"])
def loss_broadcast_by_mistake(fix):
    model, target = nn.Sequential(linear(64, 64), linear(64, 1)), ones(16384)
    prediction = model(ones(16384, 64))
    ((prediction.squeeze(1) if fix == "fix_shape" else prediction) - target).square().mean().backward()


@case(right=["lower_precision"], absent=["smaller_batch", "no_grad"])
def weights_in_float64(fix):
    dtype = torch.float32 if fix == "lower_precision" else torch.float64
    model = stack(20, dtype=dtype)
    step(model, sgd(model), ones(1, 2048, dtype=dtype))


@case(right=["lower_precision"], absent=["no_grad", "optimizer_foreach", "smaller_batch"])
def state_of_a_fused_optimizer(fix):
    dtype = torch.bfloat16 if fix == "lower_precision" else torch.float32
    model = stack(20, dtype=dtype)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(2):
        step(model, optimizer, ones(1, 2048, dtype=dtype))


@case(right=["smaller_batch"], absent=["no_grad", "checkpointing"])
def whole_test_set_at_once(fix):
    model = stack(3, 1024)
    optimizer = sgd(model)
    for _ in range(5):
        step(model, optimizer, ones(256, 1024))
    with torch.no_grad():
        model(ones(fix.batch(100000), 1024))


@case(right=["release_held"], absent=["no_grad"], not_causes=["fragmentation"])
def three_large_batches_joined(fix):
    model, logits = linear(256, 16384), None
    with torch.no_grad():
        for _ in range(5):
            batch = model(ones(3072, 256))
            kept = batch[:1] if fix == "release_held" else batch
            logits = kept if logits is None else torch.cat([logits, kept])


@case(right=["lower_precision"], absent=["no_grad"], capacity=1400)
def no_room_for_the_state_to_come(fix):
    """It fails among its first activations, but with fewer of them it would fail in the optimizer."""
    dtype = torch.bfloat16 if fix == "lower_precision" else torch.float32
    model = stack(22, dtype=dtype)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(2):
        step(model, optimizer, ones(6144, 2048, dtype=dtype))


def distil(fix, student, run_teacher):
    optimizer = sgd(student)
    for rows in (64, 64, 64, 64, 8192):
        batch = ones(fix.batch(rows), 2048)
        with torch.no_grad():
            target = run_teacher(batch)
        nn.functional.mse_loss(student(batch), target).backward()
        optimizer.step()
        optimizer.zero_grad()


@case(right=["smaller_batch"])
def compiled_teacher(fix):
    """No module of a compiled model is really called, and yet it is not idle."""
    teacher, student = stack(36), stack(3)
    distil(fix, student, torch.compile(teacher, backend="aot_eager", dynamic=True))


@case(right=["smaller_batch"])
def teacher_in_a_cuda_graph(fix):
    """A replay allocates nothing."""
    teacher, student, graph = stack(32), stack(3), torch.cuda.CUDAGraph()
    prompt = ones(1, 2048)
    with torch.no_grad(), torch.cuda.graph(graph):
        target = teacher(prompt)
    distil(fix, student, lambda batch: graph.replay() or target.expand_as(batch))


@case(right=["release_held"], holder="kept", leaks=1)
def sweep_of_compiled_models(fix):
    """Their modules have the same names, and only the newest runs."""
    kept = []
    for _ in range(8):
        model = stack(8)
        kept.append(model)
        optimizer, compiled = sgd(model), torch.compile(model, backend="aot_eager")
        for _ in range(3):
            step(compiled, optimizer, ones(3072, 2048))
        if fix == "release_held":
            model.cpu()
