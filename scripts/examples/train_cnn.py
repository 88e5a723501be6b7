"""Trains a small convolutional network on simulated tiles, beside a twin in NumPy.

    python train_cnn.py run
    ipusim report run

The network tells four directions of stripes apart: convolution, ReLU, max pooling, a dense layer and cross entropy.
The folder is optional. With it the run is recorded, and the report gives each layer's cycles.
"""

import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ipusim as ipu
from ipusim import ops
from ipusim.ops import nn

SAMPLES, BATCH, SIDE, FILTERS, CLASSES = 256, 16, 10, 8, 4
STEPS, RATE = 48, 0.1


def stripes(rng):
    """Noisy images of shape (samples, side, side, 1), and the direction of each."""
    labels = rng.integers(0, CLASSES, SAMPLES, np.int32)
    angles, phases = (np.pi * labels / CLASSES)[:, None, None], rng.uniform(0, 2 * np.pi, (SAMPLES, 1, 1))
    rows, columns = np.indices((SIDE, SIDE))
    waves = np.sin(1.5 * (rows * np.cos(angles) + columns * np.sin(angles)) + phases)
    return np.float32(waves + 0.5 * rng.standard_normal(waves.shape))[..., None], labels


def initial_weights(rng):
    shapes = (3, 3, 1, FILTERS), (FILTERS,), ((SIDE // 2) ** 2 * FILTERS, CLASSES), (CLASSES,)
    return [np.float32(scale * rng.standard_normal(s)) for scale, s in zip((0.2, 0, 0.02, 0), shapes, strict=True)]


def gradients_on_tiles(x, labels, filters, filter_bias, matrix, matrix_bias):
    with ipu.stage("forward"):
        with ipu.stage("conv"):
            features = ops.convolution(x, filters, padding="same") + filter_bias
        with ipu.stage("relu"):
            active = nn.activation(features, "relu")
        with ipu.stage("pool"):
            pooled = nn.max_pool(active, 2)
        with ipu.stage("dense"):
            flat = pooled.reshape(BATCH, -1)
            logits = ops.matmul(flat, matrix) + matrix_bias
        with ipu.stage("loss"):
            ipu.record("loss", nn.cross_entropy(logits, labels).mean())
    with ipu.stage("backward"):
        with ipu.stage("loss"):
            d_logits = nn.cross_entropy_gradient(1 / BATCH, logits, labels)
        with ipu.stage("dense"):
            d_dense = ops.matmul(flat.T, d_logits), d_logits.sum(0)
            d_pooled = ops.matmul(d_logits, matrix.T).reshape(pooled.shape)
        with ipu.stage("pool"):
            d_active = nn.max_pool_gradient(d_pooled, active, 2)
        with ipu.stage("relu"):
            d_features = nn.activation_gradient(d_active, features, "relu")
        with ipu.stage("conv"):
            d_filters = ops.convolution_filter_gradient(x, d_features, filters.shape, padding="same")
            return d_filters, d_features.sum((0, 1, 2)), *d_dense


def train_on_tiles(images, labels, weights, tiles=16, machine="gc200", **options):
    """Each step's loss, and the run's result. The whole loop is one program on the device."""
    with ipu.Program(tiles, machine) as program:
        data = [ipu.tensor(each, mapping=ops.sliceable(each.shape, lookups=BATCH)) for each in (images, labels)]
        parameters = [ipu.tensor(each, name="weights") for each in weights]
        with ipu.repeat(STEPS) as step:
            with ipu.stage("batch"):
                batch = [ops.dynamic_slice(each, step * BATCH, BATCH, wrap=True) for each in data]
            gradients = gradients_on_tiles(*batch, *parameters)
            with ipu.stage("update"):
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    ops.scaled_add(parameter, gradient, -RATE)
    result = ipu.run(program, **options)
    return np.ravel(result.records["loss"]), result


def train_in_numpy(images, labels, weights):
    """Each step's loss, in float64."""
    filters, filter_bias, matrix, matrix_bias = (each.astype(float) for each in weights)
    losses = []
    for step in range(STEPS):
        batch = np.arange(step * BATCH, (step + 1) * BATCH) % SAMPLES
        patches = sliding_window_view(np.pad(images[batch], ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))
        features = np.einsum("nijcpq,pqcf->nijf", patches, filters) + filter_bias
        windows = np.maximum(features, 0).reshape(BATCH, SIDE // 2, 2, SIDE // 2, 2, FILTERS)
        pooled = windows.max((2, 4), keepdims=True)
        flat, wanted = pooled.reshape(BATCH, -1), np.eye(CLASSES)[labels[batch]]
        powers = np.exp(flat @ matrix + matrix_bias)
        chances = powers / powers.sum(1, keepdims=True)
        losses.append(-np.sum(wanted * np.log(chances)) / BATCH)

        d_logits = (chances - wanted) / BATCH
        d_windows = (windows == pooled) * (d_logits @ matrix.T).reshape(pooled.shape)
        d_features = d_windows.reshape(features.shape) * (features > 0)
        filters -= RATE * np.einsum("nijcpq,nijf->pqcf", patches, d_features)
        filter_bias -= RATE * d_features.sum((0, 1, 2))
        matrix -= RATE * flat.T @ d_logits
        matrix_bias -= RATE * d_logits.sum(0)
    return np.array(losses)


def problem():
    rng = np.random.default_rng(0)
    return *stripes(rng), initial_weights(rng)


if __name__ == "__main__":
    losses, result = train_on_tiles(*problem(), record=sys.argv[1] if sys.argv[1:] else None)
    twin = train_in_numpy(*problem())
    print("step   tiles   NumPy")
    for step in (*range(0, STEPS, 8), STEPS - 1):
        print(f"{step:4}  {losses[step]:.4f}  {twin[step]:.4f}")
    print(f"Largest difference: {np.abs(losses - twin).max():.1e}")
    print(
        f"Modelled device time: {result.device_seconds * 1e3:.2f} ms, with {result.peak_tile_bytes:,} bytes on a tile"
    )
