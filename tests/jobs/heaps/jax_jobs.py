"""jax_jobs.py JOB: each prints the figures of XLA's allocators last, and leaves with its arrays alive."""

import contextlib
import ctypes
import json
import sys

import gpumemtrace
import jax
import jax.numpy as jnp
import numpy as np
import simulator

MIB = 1 << 20


def loss(weights, batch):
    return jnp.square(jnp.tanh(batch @ weights[0]) @ weights[1]).mean()


@jax.jit
def update(weights, batch):
    return jax.tree.map(lambda w, gradient: w - 0.1 * gradient, weights, jax.grad(loss)(weights, batch))


def leave(status=0):
    jax.block_until_ready(jax.live_arrays())
    devices = [
        device.memory_stats() | {"device_peak": simulator.peak_device_bytes(device.id)}
        for device in jax.devices()
    ]
    print(json.dumps(devices), flush=True)
    ctypes.CDLL(None).exit(status)


def train():
    weights = [jnp.ones((1024, 1024)), jnp.ones((1024, 1024))]
    batch = jax.device_put(np.ones((4096, 1024), np.float32))  # the batch
    kept = []
    for step in range(12):
        with jax.profiler.StepTraceAnnotation("train", step_num=step):
            weights = jax.block_until_ready(update(weights, batch))  # the update
            kept.append(jnp.zeros(MIB + 1).block_until_ready())  # the leak
    leave()


def shard():
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    batch = jax.device_put(np.ones((2048, 1024), np.float32), rows)  # the shards
    double = jax.jit(lambda x: jnp.concatenate([x, x], axis=1))
    halve = jax.jit(lambda x: x[:, :512] + 1)
    kept = []
    for _ in range(3):
        gpumemtrace.step()
        kept.append(double(batch))  # doubled
        kept.append(halve(batch))  # halved
    leave()


def outgrow():
    kept = [jnp.zeros(30 * MIB) for _ in range(5)]  # the first
    kept.append(jnp.zeros(48 * MIB).block_until_ready())  # the last
    leave()


def replace():
    weights = [jnp.zeros(4 * MIB) for _ in range(40)]
    step = jax.jit(lambda old: [weight + 1 for weight in old])
    weights = jax.block_until_ready(step(weights))  # the step
    leave()


def grow():
    kept = []
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        for size in (100, 300, 200, 250):
            kept.append(jnp.zeros(size * MIB // 4).block_until_ready())
    leave()


def beside_torch():
    arrays = [jnp.zeros(4 * MIB).block_until_ready()]  # of JAX
    import torch

    arrays.append(torch.empty(100 * MIB, dtype=torch.uint8, device="cuda"))  # of PyTorch
    try:
        arrays.append(torch.empty(300 * MIB, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        leave(1)
    leave()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
