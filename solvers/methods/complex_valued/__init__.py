"""The Krylov methods with complex coefficients. Real ones would face the spectrum of A and its mirror image too."""

from . import bicgstab, cocg, gmres

__all__ = ["bicgstab", "cocg", "gmres"]
