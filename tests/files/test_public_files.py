"""Files that other programs wrote. They are kept beside the checkout, not in it."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers.files import read_matrix, read_vector

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
FORMS, MATRICES = DATA / "matrix-market-forms", DATA / "matrices"
pytestmark = pytest.mark.skipif(not FORMS.is_dir(), reason="the public test matrices are not installed")

REFUSED = {
    "complex": r"complex|_hermitian\.|hermitian_row|suitesparse_c(ha)?\.|young1c",
    "not square": r"2col|3by4|vector|uint64|testvec|rhs1|_b\.",
    "non-finite": r"longdouble|comments_west|_fp\d\d",
    "size line": "lis_testmat",
    "empty": "_a0|_empty",
    "2 field": "_a1",
    "start at 1": "row0|zero_based",
    "banner": "noheader",
    "comma": "decimal_comma",
    "both triangles": "both_triangles",
}
BEYOND_SCIPY = {
    "fmm_windows_newlines.mtx": [1, 1, 1],
    "own_d_exponent.mtx": [250, 0.004],
    "own_leading_plus.mtx": [2.5, 4],
    "own_upper_banner.mtx": [2, 4],
}


@pytest.mark.parametrize("path", sorted([*FORMS.glob("*.mtx*"), *MATRICES.glob("*.mtx*")]), ids=lambda path: path.name)
def test_matrix_market_file_is_read_or_refused_with_its_cause(path):
    cause = next((cause for cause, names in REFUSED.items() if re.search(names, path.name)), None)
    if cause:
        with pytest.raises(InputError, match=f": .*{cause}"):
            read_matrix(path)
    elif path.name in BEYOND_SCIPY:
        assert np.array_equal(read_matrix(path).toarray(), np.diag(BEYOND_SCIPY[path.name]))
    else:
        expected = scipy.io.mmread(path.with_name(path.name.replace("_jumbled", "")))
        assert (read_matrix(path) != sparse.csr_array(expected)).nnz == 0


def test_vectors():
    for name in ("array", "coordinate", "coordinate_dupes"):
        assert read_vector(FORMS / f"fmm_vector_{name}.mtx", 4).tolist() == [101, 202, 0, 404]
    lis = FORMS / "lis_testvec0.mtx"
    assert np.array_equal(read_vector(lis, 100), np.loadtxt(lis, skiprows=2)[:, 1])
    for path in [FORMS / "nist_fidapm05_rhs1.mtx", *MATRICES.glob("*_b.mtx.gz")]:
        expected = scipy.io.mmread(path).ravel()
        assert np.array_equal(read_vector(path, expected.size), expected)


def test_rutherford_boeing_equals_its_matrix_market_twin():
    assert (read_matrix(MATRICES / "west0479.rb") != scipy.io.mmread(MATRICES / "west0479.mtx.gz")).nnz == 0


@pytest.mark.parametrize(
    ("name", "rows", "entries", "last"),
    [("arc130.rua", 130, 1282, 1.025157410651445), ("bcsstk02.rsa", 66, 66 * 66, 1363.07691486)],
)
def test_harwell_boeing(name, rows, entries, last):
    A = read_matrix(MATRICES / name)
    assert (A.shape, A.nnz, A[rows - 1, rows - 1]) == ((rows, rows), entries, last)


def test_harwell_boeing_with_a_right_hand_side():
    path = MATRICES / "sherman1.rua"
    values = np.loadtxt(path, skiprows=5 + 101 + 375, max_rows=750).ravel()
    assert np.array_equal(read_matrix(path).tocsc().data, values)
