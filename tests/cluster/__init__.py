"""A package, so that the cluster of `nodes` stops when its tests are over."""
