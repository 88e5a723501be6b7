import random

import numpy as np
import pyarrow as pa
import pytest
import scipy.io
from pyarrow import parquet
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers.files import read_matrix

EXPECTED = np.array([[4, -1.5, 0], [0, 5, 0], [2, 0, 1e-30]])
TRIPLETS = {"row": [0, 0, 1, 2, 2], "col": [0, 1, 1, 0, 2], "value": [4, -1.5, 5, 2, 1e-30]}


def cards(kind="RUA", form="(3E9.2)", values=" 4.00E+00-1.00E+00 3.00E+00\n", pointers=" 1 3 4", indices="122"):
    """A 2 x 2 matrix with entries at (1, 1), (2, 1) and (2, 2), whose indices have no blanks between them."""
    return f"Title\n 3 1 1 1\n{kind}  2 2 {len(indices)} 0\n(3I2)   (3I1)   {form}\n{pointers}\n{indices}\n{values}"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "matrix"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (cards(), [[4, 0], [-1, 3]]),
        (cards().replace("\n", "\r\n"), [[4, 0], [-1, 3]]),
        (cards("rsa"), [[4, -1], [-1, 3]]),
        (cards("RZA", values=" 0.00E+00-1.00E+00 0.00E+00\n"), [[0, 1], [-1, 0]]),
        (cards("PSA", form="", values=""), [[1, 1], [1, 1]]),
        (cards("IUA", form="(3I2)", values="14-1 3\n"), [[14, 0], [-1, 3]]),
        (cards(form="(1P,3D9.2)", values=" 4.00D 02-1.00-100    30.00\n"), [[400, 0], [-1e-100, 3]]),
    ],
)
def test_harwell_boeing(path, text, expected):
    path.write_text(text)
    assert read_matrix(path).toarray().tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cards("CUA"), "line 7.*3 of 6 real and imaginary parts"),
        (cards("RUE"), "elemental"),
        (cards("PUA"), "line 7.*goes on"),
        (cards().replace("2 2 3", "3 2 3"), "not square"),
        (cards().replace("2 2 3", "2 2 999999999999999"), "memory"),
        (cards(form="(3A9)"), "line 4.*formats"),
        (cards(pointers=" 0 2 3"), "line 5.*start at 1"),
        (cards(indices="011"), "line 6.*start at 1"),
        (cards("RSA", indices="121"), "both triangles"),
        (cards(values=" 4.00E+00-1.00E+00\n"), "line 7.*expected 3 values"),
        (cards(values="        4       -1        3\n"), "no decimal point"),
        (cards(values=" 4,00E+00-1,00E+00 3,00E+00\n"), "comma"),
    ],
)
def test_bad_harwell_boeing(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        read_matrix(path)


def test_every_truncated_harwell_boeing_file_is_refused(path):
    for length in range(len(cards()) - 1):
        path.write_text(cards()[:length])
        with pytest.raises(InputError):
            read_matrix(path)


def test_harwell_boeing_as_scipy_writes_it(path):
    expected = sparse.random_array((40, 40), density=0.2, format="csc", rng=np.random.default_rng(0))
    expected.data -= 0.5
    scipy.io.hb_write(path, expected)
    assert (read_matrix(path) != expected).nnz == 0


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_npz(tmp_path, form):
    sparse.save_npz(tmp_path / "a.npz", sparse.coo_array(EXPECTED).asformat(form))
    assert np.array_equal(read_matrix(tmp_path / "a.npz").toarray(), EXPECTED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": np.array([1.0, 2.0], dtype=object)}, "not a SciPy sparse matrix"),
        ({"format": "other"}, "not a SciPy sparse matrix"),
        ({"indices": [0, 7]}, "not valid"),
        ({"indptr": [0, 9, 2]}, "not valid"),
        ({"data": [1j, 2]}, "complex"),
        ({"format": "coo", "row": [0, 1], "col": [0, 1], "shape": [10**13, 10**13]}, "memory"),
    ],
)
def test_bad_npz(tmp_path, change, message):
    arrays = {"format": "csr", "shape": [2, 2], "data": [1.0, 2.0], "indices": [0, 1], "indptr": [0, 1, 2]}
    np.savez(tmp_path / "a.npz", **arrays | change)
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / "a.npz")


@pytest.mark.parametrize("first", [0, 1])
def test_parquet_columns_are_found_by_name(path, first):
    rows, columns, values = (np.array(column) for column in TRIPLETS.values())
    parquet.write_table(
        pa.table({"Data": values, "j": columns + first, "i": rows + first, "note": list("abcde")}), path
    )
    assert np.array_equal(read_matrix(path).toarray(), EXPECTED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"row": [0, 0, 1, 2, -1]}, "line 5: the row index is -1"),
        ({"row": [0, 0.5, 1, 2, 2]}, "whole number"),
        ({"row": [0, 0, 1, 2, 3]}, "4 x 3, not square"),
        ({"value": [1, None, 1, 1, 1]}, "no value in record 2"),
        ({"value": [1, np.nan, 1, 1, 1]}, "non-finite"),
        ({"value": list("abcde")}, "real numbers"),
        ({"data": [1] * 5}, "exactly one column"),
        ({"row": [10**13] * 5, "col": [10**13] * 5}, "memory"),
        ({title: pa.array([], pa.int64()) for title in TRIPLETS}, "empty"),
    ],
)
def test_bad_parquet(path, change, message):
    parquet.write_table(pa.table(TRIPLETS | change), path)
    with pytest.raises(InputError, match=message):
        read_matrix(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: parquet.write_table(pa.table(TRIPLETS), file),
        lambda file: sparse.save_npz(file, sparse.csr_array(EXPECTED)),
        lambda file: np.save(file, EXPECTED),
        lambda file: file.write(cards().encode()),
    ],
    ids=["parquet", "npz", "npy", "harwell-boeing"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_damage_gives_a_diagnosis_or_a_valid_matrix(path, write):
    with open(path, "wb") as file:
        write(file)
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    with pytest.raises(InputError):
        read_matrix(path)
    generator = random.Random(0)
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.randrange(256)
        path.write_bytes(damaged)
        try:
            A = read_matrix(path)
        except InputError:
            continue
        assert A.shape[0] == A.shape[1] and np.isfinite(A.data).all()
