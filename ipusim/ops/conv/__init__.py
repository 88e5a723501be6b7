"""Convolution and its gradients. `ipusim.ops` exports the public names.

An algorithm is a module with `forward(problem, x, w)` and `filter_gradient(problem, x, dy)`, for two dimensions.
"""
