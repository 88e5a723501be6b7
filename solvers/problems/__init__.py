"""Matrices on the host: stored and generated ones, their scaling and traits, and their exact residuals."""
