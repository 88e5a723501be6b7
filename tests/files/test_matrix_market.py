import bz2
import gzip
import io
import lzma
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers.files import _lines, _matrix_market, _table, read_matrix, read_vector

GENERAL = "%%MatrixMarket matrix coordinate real general\n"
SYMMETRIC = GENERAL.replace("general", "symmetric")
CLEAN = GENERAL + "2 2 2\n1 1 2.5\n2 2 4\n"
DIAGONAL = [[2.5, 0], [0, 4]]


@pytest.fixture(params=["careful", "quick"])
def read(request, tmp_path, monkeypatch):
    """Reads text by either parser. The quick one gets tiny blocks, so that every file crosses their borders."""
    if request.param == "quick":
        monkeypatch.setattr(_matrix_market, "_LARGE_ENTRIES", 0)
        monkeypatch.setattr(_lines, "BLOCK_BYTES", 9)

    def read(contents):
        path = tmp_path / "a.mtx"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return read_matrix(path)

    return read


def tar_of(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue())


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.upper(),
        CLEAN.lower(),
        CLEAN.rstrip(),
        CLEAN[1:],
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n "),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "\n% café\n\n").encode("latin-1"),
        "  %%MatrixMarket MATRIX Coordinate REAL General\r\n% note\r\n\r\n2 2 2\r\n\r\n 1 1 2.5\r\n2 2 4\r\n\r\n",
        GENERAL + "2 2 2\n+1 1 +2.5\n2 2 +4e+00 % last\n",
        GENERAL + "2 2 2\n1 1 0.025D+02\n2 2 4000.d-03\n",
        GENERAL + "2 2 2\n1 1 0.25+001\n2.0e+00 2.0e+00 4\n",
        "%%MatrixMarket matrix array real general\n2 2\n2.5\n0\n0\n4\n",
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
    ],
)
def test_ordinary_forms_give_the_same_matrix(read, contents):
    A = read(contents)
    assert isinstance(A, sparse.csr_array) and A.dtype == np.float64 and A.nnz == 2
    assert A.toarray().tolist() == DIAGONAL


@pytest.mark.parametrize(
    "contents",
    [
        GENERAL + "2 2 5\n1 1 1\n2 2 3\n1 2 -1\n1 1 3\n2 1 -1\n",
        SYMMETRIC + "2 2 3\n1 1 4\n2 1 -1\n2 2 3\n",
        SYMMETRIC + "2 2 3\n1 1 4\n1 2 -1\n2 2 3\n",
    ],
)
def test_duplicates_are_summed_and_the_diagonal_is_not_mirrored(read, contents):
    A = read(contents)
    assert (A.indices.tolist(), A.data.tolist()) == ([0, 1, 0, 1], [4, -1, -1, 3])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 2 2,5", "comma"),
        ("2 2 1.2.3", "not a number"),
        ("2 2 1e", "not a number"),
        ("2 2 1_0", "not a number"),
        ("2 2 5%", "not a number"),
        ("2 2 1.#INF", "not a number"),
        ("2 2 2-3", "not a number"),
        ("2 2 1+2j", "complex"),
        ("2 2 nan", "non-finite"),
        ("2 2 1D999", "non-finite"),
        ("2 2 4 5", "has 4"),
        ("2 2", "has 2"),
        ("2 2 ", "has 2"),
        ("2  2", "has 2"),
        ("2 1.5 2", "whole number"),
        ("0x2 2 2", "whole number"),
        ("0 0 2", "start at 1"),
        ("2 3 2", "column index 3 is outside 1 to 2"),
        ("4294967298 2 2", "row index 4294967298"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_bad_entry_is_refused_with_its_line(read, line, message, end):
    with pytest.raises(InputError, match=rf"a\.mtx, line 7: .*{message}"):
        read(f"{GENERAL}2 2 4\n1 1 1\n\n% note\n1 2 1\n{line}\n2 1 1\n".replace("\n", end))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "empty"),
        (GENERAL, "before its size line"),
        ("2 2 1\n1 1 1\n", "line 1.*banner"),
        (CLEAN.replace("general", "diagonal"), "unknown symmetry"),
        (CLEAN.replace(" general", ""), "banner must name"),
        (CLEAN.replace("real", "complex"), "line 3.*imaginary part"),
        (GENERAL.replace("real", "complex") + "1 1 1\n1 1 2 3\n", "complex"),
        (CLEAN.replace("real", "pattern"), "line 3.*has 3"),
        (CLEAN.replace("general", "skew-symmetric"), "line 3.*zero diagonal"),
        (CLEAN + "1 2 3\n", "line 5: too many"),
        (CLEAN[:-6], "too few.*promises 2.*after 1"),
        (GENERAL + "2 3 1\n1 1 1\n", "not square"),
        (GENERAL + "0 0 0\n", "empty"),
        (GENERAL + "2 2 0\n", "empty"),
        (GENERAL + "2 2 -1\n", "negative"),
        (GENERAL + "2 2 1 1 0\n", "size line"),
        (GENERAL + "2 2 1000000000000000\n1 1 1\n", "line 2.*memory"),
        (GENERAL + "1000000000000 1000000000000 1\n1 1 1\n", "line 2.*memory"),
        (GENERAL + "1 1 2\n1 1 1e308\n1 1 1e308\n", "row 1, column 1.*non-finite"),
        (SYMMETRIC + "2 2 4\n1 1 4\n2 1 -1\n\n1 2 -1\n2 2 4\n", "line 6.*line 4.*both triangles"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        ("<!DOCTYPE html><title>404</title>", "web page"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, contents, message):
    with pytest.raises(InputError, match=rf"a\.mtx.*{message}"):
        read(contents)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
def test_reads_what_scipy_writes(read, symmetry, form):
    B = np.random.default_rng(0).standard_normal((5, 5))
    expected = {"general": B, "symmetric": B + B.T, "skew-symmetric": B - B.T}[symmetry]
    buffer = io.BytesIO()
    scipy.io.mmwrite(buffer, form(expected), symmetry=symmetry)
    assert np.array_equal(read(buffer.getvalue()).toarray(), expected)


def test_pattern_entries_are_ones(read):
    A = read("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n")
    assert A.toarray().tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize("line", ["{} {} {}\n", "{} {}  {}\r\n", "   {}\t{}   {}\n", " {} {} {} \n", "{} {} {} \r\n"])
def test_padded_columns_stay_on_the_quick_path(line):
    block = (line.format(1, 2, "2.5D+02") + line.format(3, 4, "-1")).encode()
    columns = _table._parse_quickly(block, _table.Layout(("row", "column"), ("value",)))
    assert [column.tolist() for column in columns] == [[1, 3], [2, 4], [250, -1]]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 22), st.integers(0, 2), st.sampled_from(" \t\r\n-+.eD0,x%#\0\f")), max_size=3))
def test_the_quick_parser_accepts_nothing_that_the_careful_one_reads_otherwise(edits):
    text = "1 2 2.5e1\n13 4 -.75\n5 6 7\n"
    for position, removed, character in edits:
        text = text[:position] + character + text[position + removed :]
    layout = _table.Layout(("row", "column"), ("value",))
    assert parse(text, layout, large=True) == parse(text, layout, large=False)


def parse(text, layout, large):
    try:
        columns, lines = next(_table.parse_blocks([text.encode()], layout, "a", 1, large))
    except InputError as error:
        return str(error)
    return [column.tolist() for column in columns], list(lines)


@pytest.mark.parametrize(("symmetry", "gap"), [("general", b" "), ("symmetric", b"  ")])
def test_a_file_of_several_blocks_is_exact(tmp_path, symmetry, gap):
    B = sparse.random_array((3000, 3000), density=0.015, rng=np.random.default_rng(1))
    expected, path = B + B.T, tmp_path / "a.mtx"
    scipy.io.mmwrite(path, expected, symmetry=symmetry)
    path.write_bytes(path.read_bytes().replace(b" ", gap))
    A = read_matrix(path)
    assert A.has_canonical_format and (A != expected).nnz == 0


def test_suitesparse_archive_gives_the_matrix_and_its_right_hand_side(tmp_path):
    vector = "%%MatrixMarket matrix array real general\n2 1\n5\n4\n"
    path = tmp_path / "m.tar.gz"
    path.write_bytes(tar_of({"m/m_b.mtx": vector, "m/m_M.mtx": CLEAN.replace("2.5", "9"), "m/m.mtx": CLEAN}))
    assert read_matrix(path).toarray().tolist() == DIAGONAL
    assert read_vector(path, 2).tolist() == [5, 4]


def test_other_archives_need_exactly_one_matrix(read):
    assert read(tar_of({"README": "hello", "x.mtx": CLEAN})).toarray().tolist() == DIAGONAL
    with pytest.raises(InputError, match="holds 'x.mtx', 'y.mtx'"):
        read(tar_of({"x.mtx": CLEAN, "y.mtx": CLEAN}))


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lambda data: tar_of({"m/m.mtx": data.decode()})])
def test_every_truncated_archive_is_refused(read, pack):
    packed = pack(CLEAN.encode())
    for length in range(len(packed)):
        with pytest.raises(InputError):
            read(packed[:length])


def test_a_wrong_checksum_is_refused(read):
    packed = bytearray(tar_of({"m/m.mtx": CLEAN, "m/notes.txt": "x" * 100_000}))
    packed[-6] ^= 1
    with pytest.raises(InputError, match="damaged"):
        read(bytes(packed))


@pytest.mark.parametrize("name", ["absent.mtx", "."])
def test_a_path_that_is_no_file(tmp_path, name):
    with pytest.raises(InputError, match="cannot be opened"):
        read_matrix(tmp_path / name)


def test_a_small_file_from_a_pipe_needs_no_arrow():
    code = (
        "import sys; from ipusim.solvers.files import read_matrix;"
        "print(read_matrix('/dev/stdin').sum(), 'pyarrow.csv' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], input=CLEAN, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["6.5", "False"]
