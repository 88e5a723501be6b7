import numpy as np
import pytest
import scipy.io
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers.files import as_vectors, read_any_vectors, read_vectors, write_vector

B = [[1.5, 4], [0, 5], [-250, 6]]


def read_text(folder, text):
    (folder / "b.txt").write_text(text)
    return read_vectors(folder / "b.txt", 3)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 4\n0 5\n-250 6\n",
        "# loads\n   1.5   4 # first\n\n     0   5\n-2.5D2   6",
        "\ufeffwind,snow\r\n1.5,4\r\n0,5\r\n-250,6\r\n",
        "1.5;4;;\n0;5;\n-250;6\n;;;\n",
        "wind,snow\n,kN\n1.5,4\n0,5\n-250,6\n",
        "1,5;4\n0;5\n-250;6\n",
        "0,1\n1.5,4\n0,5\n-250,6\n",
        "row,wind,snow,remark\n1,1.5,4,ok\n2,0,5,\n3,-250,6,checked\n",
        "node,wind,snow\nleft,1.5,4\nmiddle,0,5\nright,-250,6\n",
        "1.5\t4\n0\t5\n-250\t6\n",
        ",0,1\n0,1.5,4\n1,0.0,5\n2,-250.0,6\n",
        '"","a","b"\n"1",1.5,4\n"2",0,5\n"3",-250,6\n',
        "[[1.5, 4],\n [0, 5],\n [-250, 6]]",
        "%%MatrixMarket matrix array real general\n3 2\n1.5\n0\n-250\n4\n5\n6\n",
        "%%MatrixMarket matrix coordinate real general\n3 2 5\n1 1 1.5\n3 1 -250\n1 2 4\n2 2 5\n3 2 6\n",
    ],
)
def test_forms_of_two_vectors(tmp_path, text):
    assert read_text(tmp_path, text).tolist() == B


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n0\n-250",
        "1.5,0,-250",
        ",0\n0,1.5\n1,0\n2,-250",
        "%%MatrixMarket matrix array real general\n1 3\n1.5\n0\n-250",
    ],
)
def test_one_vector_stays_one(tmp_path, text):
    assert read_text(tmp_path, text).tolist() == [1.5, 0, -250]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 7\n2 8\n3 9\n", "ambiguous: its first column could number the rows"),
        ("Node ID,load\n10,7.5\n20,8\n30,9\n", "ambiguous: its first column"),
        ("i,b,c\n2,7.5,1\n0,8,1\n1,9,1\n", "ambiguous: its first column"),
        ("7,5\n-1,25\n4\n", "line 1.*ambiguous.*decimal comma"),
        ("7,234.5\n1,000\n9,999.25\n", "line 1.*ambiguous"),
        ("7 234.5\n1 000\n9 999.25\n", "line 1.*ambiguous"),
        ("7\n2,5\n3\n", "line 2.*comma"),
        ("7,500;1\n2;1\n3;1\n", "line 1.*comma"),
        ("7.5,1,\n2,1,\n,3,1\n", "line 3: column 1 has no value"),
        (",load\n0,\n1,\n2,\n", "line 2.*empty"),
        (",a,b\n0,,\n1,,\n2,,\n", "line 2.*empty"),
        (",a,b\n0,7,\n1,8,\n2,9,\n", "column 'b' is empty"),
        ("7 1\n2\n3 1\n", "line 2: column 2 has no value"),
        ("7 1\n2 nan\n3 1\n", "line 2.*non-finite"),
        ("7 8 9\n4 5 6\n", "Transpose it"),
        ("3,2\n7.5,1\n2,1\n3,1\n", "If line 1 is a heading"),
        ("%%MatrixMarket matrix array real general\n2 3\n", "line 2.*Transpose it"),
        ("%%MatrixMarket matrix coordinate real general\n3 9000000000000 1\n1 1 1\n", "memory"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"b\.txt.*{message}"):
        read_text(tmp_path, text)


def test_arrays():
    given = np.array(B)
    assert not np.shares_memory(as_vectors(given, 3, "b"), given)
    assert as_vectors(sparse.csr_array(given), 3, "b").tolist() == B
    for one in (2, [2, 2, 2], [[2, 2, 2]], [[2], [2], [2]]):
        assert as_vectors(one, 3, "b").tolist() == [2, 2, 2]
    for bad, message in [(given.T, "Transpose"), (np.ones((3, 0)), "shape"), (given + [0, np.inf], "row 0, column 1")]:
        with pytest.raises(InputError, match=message):
            as_vectors(bad, 3, "b")


@pytest.mark.parametrize(("name", "peer"), [("x.npy", np.load), ("x.mtx", scipy.io.mmread)])
def test_written_columns_are_exact(tmp_path, name, peer):
    x = np.random.default_rng(0).normal(size=(5, 3))
    write_vector(tmp_path / name, x)
    assert np.array_equal(peer(tmp_path / name), x)
    assert np.array_equal(read_vectors(tmp_path / name, 5), x)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("wind,snow\n-,-\n1.5,2\n3,4\n5,6\n", [[1.5, 2], [3, 4], [5, 6]]),
        ("load\n-\n1.5\n3\n5\n", [1.5, 3, 5]),
        ("load\n(kN)\n1.5\n3\n5\n", [1.5, 3, 5]),
        ("load,\n1.5,0\n3.5,1\n5.5,2\n", [1.5, 3.5, 5.5]),
    ],
)
def test_units_and_row_numbers_are_no_values_and_hide_none(tmp_path, text, expected):
    (tmp_path / "b.csv").write_text(text)
    assert read_vectors(tmp_path / "b.csv", 3).tolist() == expected


def test_row_numbers_alone_are_refused(tmp_path):
    (tmp_path / "b.csv").write_text('""\n0\n1\n2\n')
    with pytest.raises(InputError, match="only the row numbers"):
        read_vectors(tmp_path / "b.csv", 3)


@pytest.mark.parametrize("name", ["x.csv", "x.mat", "x.npy", "x.mtx"])
@pytest.mark.parametrize("shape", [(5,), (5, 3)])
@pytest.mark.parametrize("unit", [1, 1 - 1e-20j])
def test_every_written_format_reads_back_exactly(tmp_path, name, shape, unit):
    x = np.random.default_rng(0).standard_normal(shape) * unit
    write_vector(tmp_path / name, x)
    np.testing.assert_array_equal(read_any_vectors(tmp_path / name, 5), x, strict=True)
