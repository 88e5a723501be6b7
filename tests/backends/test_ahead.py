"""Kernels that other processes compile."""

import ctypes
import sys
import time

from ipusim.backends.llvm import ahead, jit


def constant(number):
    return f"define i32 @entry() {{ ret i32 {number} }}"


def result_of(text, made):
    library = jit.load(text, made=made)
    return ctypes.CFUNCTYPE(ctypes.c_int32)(library.address("entry"))()


def submitted(texts):
    compilers = ahead.Compilers(1)
    waits = [compilers.submit(text, True) for text in texts]
    deadline = time.monotonic() + 60
    while compilers._threads[0].is_alive() and not compilers._jobs.empty() and time.monotonic() < deadline:
        time.sleep(0.01)
    return waits


def test_code_from_another_process_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(jit, "emit", None)
    texts = [constant(number) for number in (7001, 7002, 7003)]
    waits = submitted(texts)
    assert result_of(texts[2], waits[2]) == 7003


def test_a_kernel_is_compiled_here_if_the_other_process_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "false")
    texts = [constant(number) for number in (7004, 7005, 7006)]
    assert list(map(result_of, texts, submitted(texts))) == [7004, 7005, 7006]
