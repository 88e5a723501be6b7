import gzip
import os

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from ipusim.errors import InputError
from ipusim.solvers.files import check_vector_path, read_vector, write_vector


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n0\n-250\n",
        "\ufeff1.5\r\n0\r\n-250",
        "# load\n\n +1.5 # first\n0.\n\N{MINUS SIGN}2.5D+02\n\n",
        'Case 7\nb\n"1.5"\n"0"\n"-250"\n',
        "b;;\r1.5;;\r0;;\r-250;;\r;;\r",
        ",0\n0,1.5\n1,0.0\n2,-250.0\n",
        ",load,\n0,1.5,\n1,0,\n2,-250,\n",
        '"","x"\n"1",1.5\n"2",0\n"3",-250\n',
        "1.5,checked\n0,ok\n-250,ok\n",
        '"";"x"\n"1";1,5\n"2";0\n"3";-250\n',
        '"x"\n"1" 1.5\n"2" 0\n"3" -250\n',
        "0\n1.5\n0.0\n-250.0\n",
        "  1.5  0\n -250\n",
        "1.5 0 -250\n",
        "1.5,0,-250\n",
        "[1.5, 0, -250]",
        "%%MatrixMarket matrix array real general\n3 1\n1.5\n0\n-250\n",
        "%%MatrixMarket matrix array real general\n1 3\n1.5\n0\n-250\n",
        "%%MatrixMarket matrix coordinate real general\n3 1 3\n3 1 -200\n1 1 1.5\n3 1 -50\n",
        "%%MatrixMarket vector coordinate real general\n3 2\n3 -250\n1 1.5\n",
        "%%MatrixMarket vector coordinate real general\n3\n1 1.5\n2 0\n3 -250\n",
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_forms_of_one_vector(tmp_path, text, pack):
    (tmp_path / "b").write_bytes(pack(text.encode()))
    b = read_vector(tmp_path / "b", 3)
    assert b.dtype == np.float64 and b.tolist() == [1.5, 0, -250]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n", "wrong length: 2 values, where 3"),
        ("0\n1\n2\n3\n", "If line 1 is a heading"),
        ("O.5\n2\n3\n", "'O.5', was taken as a heading"),
        ("1\n2,5\n3\n", "line 2.*comma"),
        ("1\n,5\n3\n", "line 2.*comma"),
        ("0,5\n1,5\n2,5\n", "line 1.*comma"),
        ("1,5 2,5 3\n", "line 1.*comma"),
        (",load\n0,\n1,\n2,\n", "line 2.*empty"),
        (",load,\n0,,\n1,,\n2,,\n", "empty"),
        (",load\n0,7\n1,\n2,9\n", "line 3.*empty"),
        ("1 7\n2 8\n3 9\n", "ambiguous.*b.txt:2"),
        ("1\n2,ok\n3\n", "line 2.*one number on a line"),
        ("1\n5%\n3\n", "line 2.*not a number"),
        ("1\n5 %\n3\n", "line 2"),
        ("1\n#DIV/0!\n3\n4\n", "line 2.*not a number"),
        ("1\n1.#INF\n3\n", "line 2.*not a number"),
        ("NA\n1\n2\n3\n", "line 1.*not a number"),
        ("nan\n1\n2\n", "line 1.*non-finite"),
        ("(1+2j)\n1\n2\n", "complex"),
        (" (1.0e+00+2.0e+00j)\n1\n2\n", "complex"),
        ("%%MatrixMarket matrix array real general\n2 1\n1\n2\n", "wrong length"),
        ("%%MatrixMarket matrix array real general\n3 2\n" + "1\n" * 6, "single column"),
        ("%%MatrixMarket matrix array complex general\n3 1\n" + "1 2\n" * 3, "complex"),
    ],
)
def test_bad_text(tmp_path, text, message):
    (tmp_path / "b.txt").write_text(text)
    with pytest.raises(InputError, match=rf"b\.txt.*{message}"):
        read_vector(tmp_path / "b.txt", 3)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(4), "wrong length"),
        (np.float64(1), "wrong length"),
        (np.ones(3, complex), "complex"),
        (np.array([1, np.inf, 1]), "index 1.*non-finite"),
        (np.ones(3, object), "plain numbers"),
    ],
)
def test_bad_npy(tmp_path, array, message):
    np.save(tmp_path / "b.npy", array)
    with pytest.raises(InputError, match=message):
        read_vector(tmp_path / "b.npy", 3)


@pytest.mark.parametrize(("name", "peer"), [("x.npy", np.load), ("x.mtx", scipy.io.mmread)])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(x=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8))
def test_written_vectors_are_exact(tmp_path_factory, name, peer, x):
    path = tmp_path_factory.mktemp("vector") / name
    write_vector(path, x)
    assert peer(path).ravel().tolist() == x
    assert read_vector(path, len(x)).tolist() == x


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    write_vector(tmp_path / "x.mtx", [1, 2])
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_vector(tmp_path / "x.mtx", [3, 4])
    assert read_vector(tmp_path / "x.mtx", 2).tolist() == [1, 2]
    assert os.listdir(tmp_path) == ["x.mtx"]


def test_writing_keeps_links_and_permissions(tmp_path):
    (tmp_path / "x.npy").touch(0o600)
    (tmp_path / "link.npy").symlink_to("x.npy")
    write_vector(tmp_path / "link.npy", [7])
    assert np.load(tmp_path / "x.npy").tolist() == [7]
    assert (tmp_path / "x.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"), [("x.txt", "suffix"), ("absent/x.npy", "does not exist"), ("folder.npy", "directory")]
)
def test_a_bad_output_path(tmp_path, name, message):
    (tmp_path / "folder.npy").mkdir()
    with pytest.raises(InputError, match=message):
        check_vector_path(tmp_path / name)
