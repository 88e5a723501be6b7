"""Neural-network layers and their gradients, as in popnn. Channels are the last axis.

`f_gradient(grad, ...)` takes the gradient of the loss with respect to the result of `f`, and then the arguments of `f`.
float16 is computed in float32 and rounded once.
"""

from ipusim.ops.nn.activations import (
    activation,
    activation_gradient,
    log_softmax,
    log_softmax_gradient,
    softmax,
    softmax_gradient,
)
from ipusim.ops.nn.losses import cross_entropy, cross_entropy_gradient, squared_loss, squared_loss_gradient
from ipusim.ops.nn.normalisation import (
    batch_norm,
    batch_norm_gradient,
    batch_statistics,
    group_norm,
    group_norm_gradient,
    layer_norm,
    layer_norm_gradient,
)
from ipusim.ops.nn.pooling import average_pool, average_pool_gradient, max_pool, max_pool_gradient
from ipusim.ops.nn.recurrent import gru, lstm

__all__ = [
    "activation",
    "activation_gradient",
    "average_pool",
    "average_pool_gradient",
    "batch_norm",
    "batch_norm_gradient",
    "batch_statistics",
    "cross_entropy",
    "cross_entropy_gradient",
    "group_norm",
    "group_norm_gradient",
    "gru",
    "layer_norm",
    "layer_norm_gradient",
    "log_softmax",
    "log_softmax_gradient",
    "lstm",
    "max_pool",
    "max_pool_gradient",
    "softmax",
    "softmax_gradient",
    "squared_loss",
    "squared_loss_gradient",
]
