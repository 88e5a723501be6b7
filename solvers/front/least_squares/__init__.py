"""Least squares: the solvers work on the normal equations, and the host checks the gradient A^T (b - A x)."""
