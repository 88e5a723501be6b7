"""Losses. None is averaged: take `.mean()`, and give its gradient `1 / loss.size` as `grad`."""

from typing import Any

import numpy as np

from ipusim.dsl import Tensor
from ipusim.ops._arguments import (
    as_floats,
    as_tensor,
    axis_of,
    converted,
    expect_broadcast,
    expect_shape,
    upstream,
    widened,
    working_type,
)
from ipusim.ops.building import label_mask
from ipusim.ops.nn.activations import log_probabilities, probabilities


def cross_entropy(logits: Any, labels: Any) -> Tensor:
    """-sum(p log softmax(logits)) along the last axis.

    Integer `labels` name each sample's class, or are -1 to leave it out. Floating-point ones are the probabilities p.
    """
    logits = as_floats("cross_entropy", logits)
    wanted = _probabilities("cross_entropy", logits, labels)
    terms: Any = np.where(wanted == 0, 0, -wanted * log_probabilities(logits, -1))
    return converted(terms.sum(-1), logits.dtype)


def cross_entropy_gradient(grad: Any, logits: Any, labels: Any) -> Tensor:
    """grad (softmax(logits) sum(p) - p)."""
    logits = as_floats("cross_entropy_gradient", logits)
    wanted = _probabilities("cross_entropy_gradient", logits, labels)
    total = wanted.sum(-1)
    scale = upstream("cross_entropy_gradient", grad, total)[..., None]
    return converted((probabilities(logits, -1) * total[..., None] - wanted) * scale, logits.dtype)


def squared_loss(x: Any, target: Any) -> Tensor:
    """(x - target)^2 / 2, for each element."""
    x = as_floats("squared_loss", x)
    expect_broadcast("squared_loss", "a target", target, x.shape)
    return converted(0.5 * (widened(x) - target) ** 2, x.dtype)


def squared_loss_gradient(grad: Any, x: Any, target: Any) -> Tensor:
    """`grad` times (x - target)."""
    x = as_floats("squared_loss_gradient", x)
    expect_broadcast("squared_loss_gradient", "a target", target, x.shape)
    return converted((widened(x) - target) * upstream("squared_loss_gradient", grad, x), x.dtype)


def _probabilities(op: str, logits: Tensor, labels: Any) -> Tensor:
    classes = logits.shape[axis_of(op, logits, -1)]
    labels = as_tensor(labels)
    if labels.dtype.is_float:
        expect_shape(op, "integer labels, or probabilities", labels, logits.shape)
        return converted(labels, working_type(logits.dtype))
    expect_shape(op, "labels", labels, logits.shape[:-1])
    return label_mask(op, labels, classes, logits.mapping).astype(working_type(logits.dtype))
