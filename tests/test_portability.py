"""Nothing assumes x86 or symlinks, and a library that cannot load leaves the other choices working."""

import ast
import os
import re
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import ipusim
from ipusim.backends.llvm import calls, emitter, jit, sliced
from ipusim.backends.llvm.actions import write_actions
from ipusim.cli import doctor
from ipusim.runtime import supersteps
from ipusim.solvers import Poisson

ROOT = Path(__file__).parents[1]
BESIDE_THE_PACKAGE = ("solvers", "configs")
R_X86_64_64 = 1
ELF_MACHINES = {"aarch64-unknown-linux-gnu": 183, "powerpc64le-unknown-linux-gnu": 21}


@pytest.fixture(scope="module")
def modules():
    """The LLVM IR of the exchange actions and of every kernel in a solve on many tiles."""
    texts = {write_actions()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "load", lambda text, *a, **k: (texts.add(text), jit.load(text, *a, **k))[1])
        patch.setattr(sliced, "_MIN_BYTES", 0)
        patch.setattr(supersteps, "HOT_RUNS", 1)
        assert ipusim.solve(Poisson(8, 8, 8), None, "mpir", tiles=64).converged
    return texts


@pytest.mark.parametrize("triple", ELF_MACHINES)
def test_code_is_emitted_for_other_processors(modules, triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = emitter.target_machine(triple)
    assert len(modules) > 10
    for text in modules:
        assert int.from_bytes(emitter.emit(text, machine)[18:20], "little") == ELF_MACHINES[triple]


def test_code_holds_no_address_that_is_limited_to_32_bits(modules):
    """Such code crashes the loader whenever the host happens to map its sections far apart."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine, kinds = emitter.target_machine("x86_64-unknown-linux-gnu"), set()
    for text in modules:
        for section in llvm.ObjectFileRef.from_data(emitter.emit(text, machine)).sections():
            if (section.name() or b"").startswith(b".rela"):
                kinds |= {kind for _, kind, _, _ in struct.iter_unpack("<QIIq", section.data())}
    assert kinds == {R_X86_64_64}


def without(package, tmp_path, *arguments):
    (tmp_path / f"{package}.py").write_text("raise ImportError('wrong ELF class')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    return subprocess.run([sys.executable, "-m", "ipusim", *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("package", "failing", "advice", "working"),
    [
        ("llvmlite", [], "reference", ["--backend", "reference"]),
        ("pymetis", ["--partition", "metis"], "blocks", ["--partition", "blocks"]),
        pytest.param("ray", ["--groups", "2"], "inline", ["--runtime", "inline"], marks=pytest.mark.ray),
    ],
)
def test_a_broken_library_is_named_with_the_choice_that_still_works(package, failing, advice, working, tmp_path):
    matrix = tmp_path / "matrix.mtx"
    entries = "".join(f"{i} {i} 4\n{i} {i % 60 + 1} -1\n" for i in range(1, 61))
    matrix.write_text(f"%%MatrixMarket matrix coordinate real general\n60 60 120\n{entries}")
    solve = ["solve", "mpir", "-m", str(matrix), "-t", "2"]
    refused = without(package, tmp_path, *solve, *failing)
    assert refused.returncode in (1, 2)
    assert package in refused.stderr.lower() and advice in refused.stderr and "Traceback" not in refused.stderr
    assert without(package, tmp_path, *solve, *working).returncode == 0
    report = without(package, tmp_path, "doctor")
    assert report.returncode == 1 and report.stdout.count("FAILED") == 1 and advice in report.stdout


def test_doctor_refuses_a_platform_without_wheels(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with pytest.raises(OSError, match="Darwin on x86_64 is not supported"):
        doctor._platform()
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert "untested" in doctor._platform()


def test_doctor_finds_a_library_that_is_too_old(monkeypatch):
    monkeypatch.setattr("importlib.metadata.requires", lambda _: ["pydantic>=2.12", 'pytest>=99; extra == "test"'])
    doctor._requirements()
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.7.0")
    with pytest.raises(ImportError, match="pydantic>=2.12, but 2.7.0"):
        doctor._requirements()


def test_the_requirements_are_what_the_package_imports_and_each_has_a_floor():
    pins = subprocess.check_output([sys.executable, ROOT / "scripts/floors/pins.py"], text=True)
    required = set(re.findall(r"^\w+", pins, re.MULTILINE))
    imported = set()
    for path in (*(ROOT / "ipusim").rglob("*.py"), *(ROOT / "solvers").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names - {"ipusim", "grpc"} == required  # Ray chooses the version of grpc


def copy_of_the_sources(tree, links):
    """`links` is "real", or "plain" for the files that git writes where it cannot make links."""
    for folder in ("ipusim", *BESIDE_THE_PACKAGE):
        shutil.copytree(ROOT / folder, tree / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tree)
    for folder in BESIDE_THE_PACKAGE:
        link = tree / "ipusim" / folder
        link.unlink(missing_ok=True)
        if links == "real":
            link.symlink_to(f"../{folder}")
        else:
            link.write_text(f"../{folder}")
    return tree


def build(kind, tree):
    """Call the build backend as pip does, and give the file that it made."""
    code = f"import hatchling.build; print(hatchling.build.build_{kind}('dist'))"
    name = subprocess.check_output([sys.executable, "-c", code], cwd=tree, text=True)
    return tree / "dist" / name.strip()


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def package_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return sorted(name for name in archive.namelist() if ".dist-info/" not in name)


@pytest.mark.parametrize("links", ["real", "plain"])
def test_wheels_from_the_tree_and_from_the_sdist_have_every_file_once(tmp_path, links):
    tree = copy_of_the_sources(tmp_path / "tree", links)
    expected = {name for name in files_in(tree / "ipusim") if name.split("/")[0] not in BESIDE_THE_PACKAGE}
    expected |= {f"{folder}/{name}" for folder in BESIDE_THE_PACKAGE for name in files_in(tree / folder)}
    assert {"solvers/__init__.py", "configs/machines/gc200.json"} <= expected

    shutil.unpack_archive(build("sdist", tree), tmp_path / "sdist")
    (unpacked,) = (tmp_path / "sdist").iterdir()
    assert not any(path.is_symlink() for path in unpacked.rglob("*"))
    for source in (tree, unpacked):
        assert package_files(build("wheel", source)) == sorted(f"ipusim/{name}" for name in expected)


def test_an_editable_install_solves_without_links(tmp_path):
    tree = copy_of_the_sources(tmp_path / "tree", "plain").resolve()
    wheel = build("editable", tree)
    (path_file,) = package_files(wheel)
    import_path = zipfile.Path(wheel, path_file).read_text().strip()
    code = "import ipusim as ipu; ipu.solve(ipu.solvers.Poisson(4, 4, 4), None, 'mpir'); print(ipu.solvers.__file__)"
    environment = os.environ | {"PYTHONPATH": import_path}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert Path(printed.strip()) == tree / "solvers/__init__.py"
