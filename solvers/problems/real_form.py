"""A complex system as a real one of twice the size.

Element j of a vector becomes elements 2j and 2j + 1, its real and its imaginary part, and an entry a + ib becomes the
block [[a, -b], [b, a]] (Day and Heroux 2001). Nothing is rounded, so the real system's residual has exactly the
Euclidean norm of the complex one's. The transpose of the real form stands for the conjugate transpose.
"""

import numpy as np
from scipy import sparse


def real_form(A: sparse.csr_array) -> sparse.csr_array:
    """The blocks of a complex matrix are stored whole, so that ILU of the real form is the complex ILU."""
    if not np.iscomplexobj(A):
        unit = sparse.eye_array(2, format="csr")
        return sparse.csr_array(sparse.kron(A, unit, format="csr")).sorted_indices()
    real = A.data.real
    imaginary = A.data.imag
    blocks = np.stack([real, -imaginary, imaginary, real], axis=1).reshape(-1, 2, 2)
    return sparse.bsr_array((blocks, A.indices, A.indptr), shape=(2 * A.shape[0], 2 * A.shape[1])).tocsr()


def to_pairs(vector: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(vector, np.complex128).view(np.float64)


def from_pairs(vectors: np.ndarray) -> np.ndarray:
    """With a second axis, each column is a vector."""
    return vectors[0::2] + 1j * vectors[1::2]
