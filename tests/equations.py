"""Small discretised equations, assembled with NumPy alone."""

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay


def mesh(n, dimension=2, seed=0):
    """Points, cells, the cells' volumes and the gradients of their hat functions, on a jittered unit square or cube."""
    axes = np.meshgrid(*[np.linspace(0, 1, n)] * dimension, indexing="ij")
    points = np.stack(axes, -1).reshape(-1, dimension)
    is_inside = (points > 0) & (points < 1)
    points = points + 0.25 / n * np.random.default_rng(seed).uniform(-1, 1, points.shape) * is_inside
    cells = Delaunay(points).simplices
    corners = np.concatenate([np.ones((*cells.shape, 1)), points[cells]], axis=2)
    volumes = np.abs(np.linalg.det(corners))
    is_solid = volumes > 1e-9 / n**dimension
    gradients = np.linalg.inv(corners[is_solid])[:, 1:].transpose(0, 2, 1)
    return points, cells[is_solid], volumes[is_solid], gradients


def assembled(unknowns, elements):
    rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
    return sparse.csr_array((elements.ravel(), (rows.ravel().astype(np.int32), columns.ravel().astype(np.int32))))


def diffusion(n, tensor=((1, 0), (0, 1)), coefficient=lambda x: 1.0, fixed=True):
    points, cells, volumes, gradients = mesh(n)
    weights = volumes * coefficient(points[cells].mean(axis=1))
    A = assembled(cells, np.einsum("c,cia,ab,cjb->cij", weights, gradients, np.array(tensor, float), gradients))
    free = ((points > 0) & (points < 1)).all(axis=1) | (not fixed)
    return A[free][:, free]


def anisotropic(n, angle=np.pi / 6):
    along = np.array([np.cos(angle), np.sin(angle)])
    return diffusion(n, np.outer(along, along) + 1e-3 * np.eye(2))


def inclusions(n):
    return diffusion(n, coefficient=lambda x: np.where((np.floor(5 * x) % 2 == 1).all(axis=1), 1e6, 1))


def elasticity(n, dimension=2, is_fixed=lambda x: np.tile(x[:, :1] == 0, x.shape[1])):
    """The stiffness matrix, its rigid-body modes, and each row's component."""
    points, cells, volumes, g = mesh(n, dimension)
    elements = 1.5 * np.einsum("cia,cjb->ciajb", g, g) + np.einsum("cib,cja->ciajb", g, g)
    elements += np.einsum("cik,cjk,ab->ciajb", g, g, np.eye(dimension))
    unknowns = (dimension * cells[:, :, None] + np.arange(dimension)).reshape(len(cells), -1)
    K = assembled(unknowns, volumes[:, None, None, None, None] * elements)
    modes = [np.tile(unit, len(points)) for unit in np.eye(dimension)]
    for first, second in zip(*np.triu_indices(dimension, 1), strict=True):
        rotation = np.zeros_like(points)
        rotation[:, first], rotation[:, second] = -points[:, second], points[:, first]
        modes.append(rotation.ravel())
    free = ~is_fixed(points).ravel()
    return K[free][:, free], np.column_stack(modes)[free], np.flatnonzero(free) % dimension


def transport(n, viscosity=1e-3):
    """Upwind differences for a wind that goes round."""
    y, x = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, n + 2)[1:-1]] * 2, indexing="ij"))
    back = sparse.eye_array(n) - sparse.eye_array(n, k=-1)
    steps = sparse.kron(sparse.eye_array(n), back), sparse.kron(back, sparse.eye_array(n))
    A = sparse.csr_array((n * n, n * n))
    for wind, step in zip((y * (1 - x * x), -x * (1 - y * y)), steps, strict=True):
        A = A + sparse.diags_array(np.maximum(wind, 0)) @ step + sparse.diags_array(np.maximum(-wind, 0)) @ step.T
        A = A + viscosity * n * (step + step.T)
    return sparse.csr_array(A)


def flow(n, viscosity=1.0, mass=0.0, wind=0.0):
    """Flow in a closed box, on a staggered grid with the velocities first. The pressure's level is not fixed."""

    def momentum(rows, columns):
        back = [sparse.eye_array(size) - sparse.eye_array(size, k=-1) for size in (rows, columns)]
        return sparse.kronsum(*(viscosity * (step + step.T) + wind * step for step in reversed(back)))

    difference = sparse.eye_array(n, n - 1) - sparse.eye_array(n, n - 1, k=-1)
    B = sparse.hstack([sparse.kron(difference, sparse.eye_array(n)), sparse.kron(sparse.eye_array(n), difference)])
    F = sparse.block_diag([momentum(n - 1, n), momentum(n, n - 1)]) + mass * sparse.eye_array(B.shape[1])
    A = sparse.csr_array(sparse.block_array([[F, B.T], [B, None]]))
    A.eliminate_zeros()
    return A


def planted(A, seed=0):
    return A @ np.random.default_rng(seed).standard_normal(A.shape[0])
