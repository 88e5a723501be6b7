import numpy as np
import pytest
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers.files import as_matrix, as_vector, ldu_matrix

T = [[4, -1, 0], [-1, 4, -1], [0, -1, 4]]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_every_sparse_format(form, kind):
    A = as_matrix(kind(T).asformat(form))
    assert isinstance(A, sparse.csr_array) and A.dtype == np.float64
    assert A.toarray().tolist() == T


@pytest.mark.parametrize("dense", [T, np.array(T, np.float16), np.array(T, object)])
def test_dense(dense):
    assert as_matrix(dense).toarray().tolist() == T


@pytest.mark.parametrize("dtype", [np.int8, np.float64])
def test_unsorted_columns_are_sorted_in_a_copy(dtype):
    data, indices = [-1, 4, -1, -1, 4, 4, -1], [1, 0, 2, 0, 1, 2, 1]
    given = sparse.csr_array((np.array(data, dtype), indices, [0, 2, 5, 7]))
    given.has_canonical_format = True
    A = as_matrix(given)
    assert A.indices.tolist() == [0, 1, 0, 1, 2, 1, 2] and A.toarray().tolist() == T
    assert (given.data.tolist(), given.indices.tolist()) == (data, indices)


def test_duplicates_are_summed_in_float64():
    given = sparse.coo_array((np.array([100, 100], np.int8), ([0, 0], [0, 0])))
    assert as_matrix(given).data.tolist() == [200]
    assert given.nnz == 2


def test_a_canonical_matrix_is_not_copied_and_keeps_stored_zeros():
    given = sparse.csr_array(T, dtype=float)
    given.data[1] = 0
    A = as_matrix(given)
    assert np.shares_memory(A.data, given.data) and np.shares_memory(A.indices, given.indices) and A.nnz == 7


@pytest.mark.parametrize(
    ("A", "message"),
    [
        (np.eye(2, dtype=complex), "complex"),
        (sparse.eye_array(2, dtype=complex), "complex"),
        (np.ones((2, 3)), "not square"),
        (np.ones((0, 0)), "empty"),
        (sparse.csr_array((3, 3)), "empty"),
        (np.ones(3), "two dimensions"),
        ([[1, 0], [np.nan, 1]], "row 1, column 0.*non-finite"),
        ([[1, 2], [3]], "real numbers"),
        ("a.mtx", "real numbers"),
        (None, "real numbers"),
        (np.ma.masked_equal(T, 4), "masked"),
    ],
)
def test_bad_matrix(A, message):
    with pytest.raises(InputError, match=f"^K: .*{message}"):
        as_matrix(A, "K")


@pytest.mark.parametrize("v", [2, [2, 2, 2], np.full((3, 1), 2.0), sparse.csr_array([[2], [2], [2]])])
def test_vector(v):
    b = as_vector(v, 3, "b")
    assert b.dtype == np.float64 and b.tolist() == [2, 2, 2] and b.flags.owndata


@pytest.mark.parametrize(
    ("v", "message"),
    [([1], "wrong length"), (np.eye(3), "single column"), (1j, "complex"), (np.inf, "non-finite"), ("1", "real")],
)
def test_bad_vector(v, message):
    with pytest.raises(InputError, match=f"^b: .*{message}"):
        as_vector(v, 3, "b")


def test_ldu_puts_upper_in_the_owners_row():
    A = ldu_matrix([1, 2, 3], [-4, -5], [6, 7], [0, 0], [1, 2])
    assert A.toarray().tolist() == [[1, 6, 7], [-4, 2, 0], [-5, 0, 3]]


@pytest.mark.parametrize("triangles", [([-1, -1], None), (None, [-1, -1])])
def test_symmetric_ldu(triangles):
    assert ldu_matrix([4, 4, 4], *triangles, [0, 1], [1, 2]).toarray().tolist() == T


def test_ldu_without_faces():
    assert ldu_matrix([2, 3], [], None, [], []).toarray().tolist() == [[2, 0], [0, 3]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 1], None, [1, 2], [0, 1]), "swapped"),
        (([1, 1], None, [1, 2], [2, 3]), r"upper_address\[1\] is 3"),
        (([1, 1], None, [0.5, 1], [1, 2]), r"lower_address\[0\] is 0.5"),
        (([1, 1], [1], [0, 1], [1, 2]), "upper: .*wrong length"),
        ((None, None, [0, 1], [1, 2]), "both None"),
    ],
)
def test_bad_ldu(arguments, message):
    with pytest.raises(InputError, match=message):
        ldu_matrix([4, 4, 4], *arguments)
