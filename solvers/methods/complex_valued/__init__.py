"""The methods for complex systems. With real coefficients, Krylov methods would also face the mirrored spectrum."""

from . import bicgstab, cocg, gmres, turned

__all__ = ["bicgstab", "cocg", "gmres", "turned"]
