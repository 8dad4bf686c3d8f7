"""Trains 24 feed-forward layers of an 8B model's width with JAX and momentum."""

import sys

import jax
import jax.numpy as jnp


def loss(weights, batch):
    for up, down in weights:
        batch = batch + jax.nn.gelu(batch @ up) @ down
    return jnp.square(batch).mean()


def update(weights, momenta, batch):
    gradients = jax.grad(loss)(weights, batch)
    momenta = jax.tree.map(lambda m, g: 0.9 * m + g, momenta, gradients)
    return jax.tree.map(lambda w, m: w - 1e-3 * m, weights, momenta), momenta


train_step = jax.jit(update, donate_argnums=(0, 1) if "--donate" in sys.argv else ())
weights = [(jnp.ones((4096, 14336)), jnp.ones((14336, 4096))) for _ in range(24)]
momenta = jax.tree.map(jnp.zeros_like, weights)
for _ in range(3):
    weights, momenta = jax.block_until_ready(train_step(weights, momenta, jnp.ones((1024, 4096))))
