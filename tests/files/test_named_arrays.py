"""Files that hold a matrix and its vectors together: MATLAB's, Octave's, PETSc's, NumPy's and Harwell-Boeing."""

import io
import random

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers.files import (
    as_any_matrix,
    as_any_vectors,
    read_any_matrix,
    read_any_vectors,
    read_matrix,
    read_vector,
    write_vector,
)

REAL = np.array([[4, -1.5, 0], [0, 5, 0.25], [2, 0, 6]]), np.array([1.5, 0, -250])
COMPLEX = np.array([[4 + 1j, -1.5], [0, 5j], [2, 0]]), np.array([1.5j, 0, 3 - 250j])


def matlab(A, b, **options):
    file = io.BytesIO()
    scipy.io.savemat(file, {"K": sparse.csc_array(A), "load": b, "tolerance": 1e-9, "note": "text"}, **options)
    return file.getvalue()


def suitesparse(A, b):
    file = io.BytesIO()
    problem = {"A": sparse.csc_array(A), "b": b[:, None], "x": 2 * b[:, None], "aux": {"mass": sparse.eye_array(3)}}
    scipy.io.savemat(file, {"Problem": problem | {"name": "HB/test"}}, do_compression=True)
    return file.getvalue()


def matlab_7_3(A, b):
    def stored(values):
        return values.view([("real", float), ("imag", float)]) if values.dtype == complex else values

    file = io.BytesIO()
    A = sparse.csc_array(A)
    with h5py.File(file, "w", userblock_size=512) as root:
        root.create_group("Problem").attrs["MATLAB_class"] = np.bytes_("struct")
        group = root.create_group("Problem/A")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(A.shape[0]))
        group.update(data=stored(A.data), ir=A.indices.astype(np.uint64), jc=A.indptr.astype(np.uint64))
        root.create_dataset("Problem/b", data=stored(b)[None]).attrs["MATLAB_class"] = np.bytes_("double")
    return b"MATLAB 7.3 MAT-file".ljust(512, b"\0") + file.getvalue()[512:]


def petsc(A, b, integer=">i4", bits=64, dense=False):
    scalar = f">c{bits // 4}" if A.dtype == complex else f">f{bits // 8}"
    S = sparse.csr_array(A)
    structure = [-1] if dense else [S.nnz, *np.diff(S.indptr), *S.indices]
    parts = [([1211216, *A.shape, *structure], integer), (A if dense else S.data, scalar)]
    parts += [([1211214, len(b)], integer), (b, scalar)]
    return b"".join(np.array(values, dtype).tobytes() for values, dtype in parts)


def petsc_script(A, b):
    S = sparse.coo_array(A)
    entry, value = ("{0.real:.16e} {0.imag:.16e}", "{0.real} + {0.imag}i") if A.dtype == complex else ("{:.16e}", "{}")
    entries = "".join(f"{i + 1} {j + 1}  {entry.format(a)}\n" for i, j, a in zip(*S.coords, S.data, strict=True))
    values = "".join(value.format(each).replace("+ -", "- ") + "\n" for each in b)
    return (
        f"%Mat Object: 1 MPI process\n% Size = 3 3 \nzzz = zeros({S.nnz},3);\nzzz = [\n{entries}];\n"
        f" Mat_0x84_0 = spconvert(zzz);\n%Vec Object: 1 MPI process\nVec_0x84_1 = [\n{values}];\n"
    ).encode()


def octave(A, b):
    S = sparse.coo_array(A)
    kind, value = ("complex matrix", "({0.real},{0.imag})") if A.dtype == complex else ("matrix", "{}")
    entries = "".join(f"{i + 1} {j + 1} {value.format(a)}\n" for i, j, a in zip(*S.coords, S.data, strict=True))
    return (
        f"# Created by Octave\n# name: A\n# type: sparse {kind}\n# nnz: {S.nnz}\n# rows: 3\n# columns: {A.shape[1]}\n"
        f"{entries}\n\n# name: s\n# type: sq_string\n# elements: 1\n# length: 2\nhi\n\n\n"
        f"# name: b\n# type: {kind}\n# rows: 3\n# columns: 1\n" + "".join(f" {value.format(each)}\n" for each in b)
    ).encode()


def harwell_boeing(A, b, form="(2(1PE12.4))", field="{:12.4E}", per_line=2, sparse_b=False):
    def cards(values):
        texts = [field.format(value) for value in values.view(float)]
        return "".join("".join(texts[k : k + per_line]) + "\n" for k in range(0, len(texts), per_line))

    S = sparse.csc_array(A)
    kind = "C" if A.dtype == complex else "R"
    described, vector = ("M    1    2", "13\n13\n" + cards(b[[0, 2]])) if sparse_b else ("F    1    0", cards(b))
    return (
        f"Title\n 9 1 1 5 2\n{kind}UA  3 {A.shape[1]} {S.nnz} 0\n(9I1)  (20(I1))  {form}  {form}\n{described}\n"
        f"{''.join(map(str, S.indptr + 1))}\n{''.join(map(str, S.indices + 1))}\n{cards(S.data)}{vector}"
    ).encode()


def numpy_archive(A, b):
    file = io.BytesIO()
    np.savez(file, A, b)
    return file.getvalue()


OWN_PARSERS = {
    "PETSc": petsc,
    "PETSc, 64-bit indices": lambda A, b: petsc(A, b, ">i8"),
    "PETSc, dense": lambda A, b: petsc(A, b, dense=True),
    "PETSc's script": petsc_script,
    "Octave": octave,
    "Harwell-Boeing": harwell_boeing,
    "Harwell-Boeing, gaps": lambda A, b: harwell_boeing(A, b, "(1P,3(1X,D11.4))", " {:11.4E}", 3),
    "Harwell-Boeing, no gaps": lambda A, b: harwell_boeing(A, b, "(2(2ES10.3E2))", "{:+10.3E}", 4),
    "Harwell-Boeing, sparse b": lambda A, b: harwell_boeing(A, b, sparse_b=True),
}
WRITERS = OWN_PARSERS | {
    "MATLAB 4": lambda A, b: matlab(A, b, format="4"),
    "MATLAB 5": matlab,
    "MATLAB 7.3": matlab_7_3,
    "SuiteSparse": suitesparse,
    "numpy.savez": numpy_archive,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "system"


@pytest.mark.parametrize("system", [REAL, COMPLEX], ids=["real", "complex and rectangular"])
@pytest.mark.parametrize("writer", WRITERS)
def test_the_matrix_and_its_right_hand_side_come_from_one_file(path, writer, system):
    A, b = system
    path.write_bytes(WRITERS[writer](A, b))
    matrix, vector = read_any_matrix(path), read_any_vectors(path, 3)
    assert (matrix.dtype, vector.dtype) == (A.dtype, b.dtype)
    assert np.array_equal(matrix.toarray(), A) and np.array_equal(vector, b)


def test_variables_are_chosen_by_name_or_role(path):
    A, b = REAL
    path.write_bytes(suitesparse(A, b))
    assert np.array_equal(read_matrix(f"{path}:mass").toarray(), np.eye(3))
    assert np.array_equal(read_vector(f"{path}:Problem.x", 3), 2 * b)
    assert np.array_equal(read_vector(path, 3, role="x"), 2 * b)
    scipy.io.savemat(path, {"K": A, "M": A.T, "b": b}, appendmat=False)
    with pytest.raises(InputError, match=r"ambiguous.*'K' \(3 x 3\), 'M'.*system:K"):
        read_matrix(path)
    with pytest.raises(InputError, match="named just 'C'"):
        read_matrix(f"{path}:C")
    with pytest.raises(InputError, match="no vector of 3 values"):
        read_vector(path, 3, role="x0")


def test_petsc_in_single_precision(path):
    path.write_bytes(petsc(*REAL, bits=32))
    with pytest.raises(InputError, match="--read-as single"):
        read_matrix(path)
    assert np.array_equal(read_matrix(path, read_as="single").toarray(), REAL[0])


def test_a_script_by_hand_is_read_but_never_run(path):
    path.write_text("A = [4, -1.5, 0; 0, 5, .25  % second row\n 2, 0, 6];\nb = [1.5 0 -250]';\n")
    assert np.array_equal(read_matrix(path).toarray(), REAL[0]) and np.array_equal(read_vector(path, 3), REAL[1])
    path.write_text("A = [1 2; 3 4];\nA = A * 2;\n")
    with pytest.raises(InputError, match="line 2.*not run"):
        read_matrix(path)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "hermitian", "skew-symmetric"])
@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
def test_complex_matrix_market_as_scipy_writes_it(tmp_path, symmetry, form):
    B = np.random.default_rng(0).normal(size=(4, 8)).view(complex)
    A = {"general": B[:3], "symmetric": B + B.T, "hermitian": B + B.conj().T, "skew-symmetric": B - B.T}[symmetry]
    scipy.io.mmwrite(tmp_path / "a.mtx", form(A), symmetry=symmetry)
    assert np.array_equal(read_any_matrix(tmp_path / "a.mtx").toarray(), A)


@pytest.mark.parametrize(("name", "peer"), [("x.npy", np.load), ("x.mtx", scipy.io.mmread)])
def test_complex_vectors_are_written_exactly(tmp_path, name, peer):
    x = np.random.default_rng(0).normal(size=(3, 4)).view(complex)
    write_vector(tmp_path / name, x)
    assert np.array_equal(peer(tmp_path / name), x) and np.array_equal(read_any_vectors(tmp_path / name, 3), x)


def test_complex_and_rectangular_objects(path):
    A, b = COMPLEX
    assert np.array_equal(as_any_matrix(sparse.coo_array(A.astype(np.complex64))).toarray(), A)
    assert as_any_vectors(1j, 2, "b").tolist() == [1j, 1j]
    path.write_text("re,im\n0,1.5\n0,0\n3,-250\n")
    assert np.array_equal(read_any_vectors(path, 3), b)


@pytest.mark.parametrize("writer", OWN_PARSERS)
def test_a_file_that_was_cut_short_never_gives_another_matrix(path, writer):
    whole = OWN_PARSERS[writer](*REAL)
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        try:
            assert np.array_equal(read_matrix(path).toarray(), REAL[0]), whole[:length]
        except InputError:
            continue


@pytest.mark.parametrize("writer", OWN_PARSERS)
def test_damage_gives_a_diagnosis_or_finite_values(path, writer):
    whole = OWN_PARSERS[writer](*COMPLEX)
    generator = random.Random(0)
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.choice(b"\0\xff\n 0919-.(,]")
        path.write_bytes(damaged)
        try:
            assert np.isfinite(read_any_matrix(path).data).all() and np.isfinite(read_any_vectors(path, 3)).all()
        except InputError:
            continue
