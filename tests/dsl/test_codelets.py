import dataclasses
import functools
import linecache
import re
import textwrap
from types import ModuleType

import numpy as np
import pytest
from harness import assert_same_bits, evaluate, module_from, run_both

import ipusim as ipu
from ipusim import In, InOut, Out, codelet, worker_range


def applied(kernel, data, *args, tiles=2):
    def build():
        x = ipu.tensor(data)
        kernel(x, *args)
        return x

    return evaluate(build, tiles).tolist()


def test_each_kind_knows_its_tile_and_workers():
    @codelet
    def single(x: InOut):
        x[ipu.worker_id()] = 10 * ipu.tile_id() + ipu.worker_count()

    @codelet(kind="workers")
    def shared(x: InOut):
        for i in worker_range(len(x)):
            x[i] = ipu.worker_id()

    @codelet(kind="supervisor")
    def prefix_sums(x: InOut):
        totals = ipu.local(6, x.dtype)
        for w in ipu.workers():
            for i in worker_range(len(x)):
                totals[w] += x[i]
                x[i] = totals[w]
        for w in ipu.workers():
            for i in worker_range(len(x)):
                for earlier in range(w):
                    x[i] += totals[earlier]

    assert applied(single, [0] * 4) == [6, 0, 16, 0]
    assert applied(single.on([1]), [0] * 4) == [0, 0, 16, 0]
    assert applied(shared, [9] * 8, tiles=1) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert applied(prefix_sums, list(range(20)), tiles=1) == np.arange(20).cumsum().tolist()


def test_six_workers_take_a_sixth_of_the_time():
    def cycles(kind):
        @codelet(kind=kind)
        def halve(x: InOut):
            for i in worker_range(len(x)) if kind == "workers" else range(len(x)):
                x[i] *= 0.5

        with ipu.Program(1) as program:
            halve(ipu.tensor(np.ones(1800, np.float32)))
        return run_both(program).cycles

    assert 4.5 < cycles("single") / cycles("workers") <= 6


@pytest.mark.parametrize("mapping", [ipu.replicated(), ipu.on_tile(1)])
def test_a_scalar_tensor_is_written_through_its_name(mapping):
    @codelet
    def accumulate(total: InOut, count: Out, x: In, factor: In):
        for value in x:
            if value > 0:
                total += factor * value
        count[...] = len(x)

    def build():
        total, count = ipu.full((), 100.0, mapping=mapping), ipu.empty((), ipu.int32, mapping)
        accumulate(total, count, ipu.tensor([1.0, -2.0, 3.0], mapping=mapping), ipu.scalar(2.0))
        return total, count

    assert evaluate(build) == [108, 3]


def test_rows_views_and_tuples_of_tensors_are_arguments():
    @codelet
    def weigh(out: Out, terms: In, weights: tuple):
        for i, _ in enumerate(out):
            for j in range(out.shape[1]):
                out[i][j] = sum(weight * term[i, j] for weight, term in zip(weights, terms, strict=True))

    data = np.arange(12, dtype=np.float32).reshape(4, 3)

    def build():
        x, out = ipu.tensor(data), ipu.zeros((4, 4))
        weigh(out[:, 1:], [x, x[:, ::-1]], (2, 10))
        return out

    np.testing.assert_array_equal(evaluate(build, 2), np.pad(2 * data + 10 * data[:, ::-1], ((0, 0), (1, 0))))


def test_a_row_that_is_split_between_tiles_is_brought_together():
    @codelet
    def swap_ends(x: InOut):
        for row in x:
            row[0], row[-1] = row[-1], row[0]

    def build():
        swap_ends(x := ipu.tensor([[1, 2, 3], [4, 5, 6]], mapping=ipu.linear(grain=1)))
        return x

    assert evaluate(build).tolist() == [[3, 2, 1], [6, 5, 4]]


def find(x, wanted):
    for i, value in enumerate(x):
        if value == wanted:
            return True, i
    return False, -1


def sum_below(n):
    total = 0
    for i in worker_range(n):
        total += i
    return total


@dataclasses.dataclass(frozen=True)
class Line:
    slope: int

    def at(self, x, offset=0):
        return self.slope * x + offset


def test_helpers_of_every_form_are_inlined():
    options = {"offset": 1}

    @codelet(kind="workers")
    def use(x: InOut, line: Line, twice):
        def plus_first(value, extra=0):
            return value + x[0] + extra

        if ipu.worker_id() == 1:
            found, where = find(x, 30)
            x[1] = where if found else -5
            x[2] = plus_first(line.at(x[2], **options))
            x[3] = twice(sum_below(12)) + (lambda v: -v)(x[0])

    assert applied(use, [10, 20, 30, 40], Line(2), functools.partial(Line(2).at, offset=0), tiles=1) == [10, 2, 71, 0]


EXPRESSIONS = """
math.sqrt(v); math.floor(-v); round(v); int(-v); float(n) / 2; abs(-v); min(v, n, 3); max((v, n)); divmod(-n, 4)[1]
math.atan2(v, n); np.exp(v); v**2; n**3; 2**n; np.clip(v, 0, 1); np.where(n > v, n, v); bool(n) + (not v)
math.isnan(v); math.copysign(v, -1); math.pi * v; np.float32(v).view(np.int32); n in (1, 7); 1 < v < n
any(k == n for k in (1, 7)); all([v > 0, n < 0]); (4, 5)[n % 2]; n >> 1 | 8; ~n; ipu.float32(n) / 2; n and v
sum(i * k for i, k in enumerate([n, n])); np.int8(n).astype(np.uint32); math.factorial(4) + n
math.log(v, 2); math.log(8, n); math.hypot(v, n, 1); ((1, 2), (3, 4))[n % 2][0]
"""


def test_pythons_functions_and_operators_keep_their_meaning():
    texts = EXPRESSIONS.strip().replace("\n", "; ").split("; ")
    source = "import math, numpy as np, ipusim as ipu\ndef kernel(out: ipu.Out, v, n):\n"
    source += "".join(f"    out[{i}] = {text}\n" for i, text in enumerate(texts))
    with module_from(source) as module:
        module.kernel(expected := np.zeros(len(texts)), np.float32(2.5), 7)

        def build():
            codelet(module.kernel)(out := ipu.empty(len(texts), "float64"), ipu.scalar(2.5), ipu.scalar(7))
            return out

        np.testing.assert_allclose(evaluate(build, 1), expected, rtol=2e-7)


def test_narrow_integers_widen_and_a_name_takes_its_widest_type():
    @codelet
    def total(out: Out, x: In):
        mean = 0
        for value in x:
            mean += value / len(x)
        out[0], out[1] = mean, x[0] + x[1]

    def build():
        total(out := ipu.empty(2), ipu.tensor([200, 101], ipu.uint8))
        return out

    assert evaluate(build, 1).tolist() == [150.5, 301]


def test_a_name_can_be_used_again_for_another_type():
    @codelet
    def reuse(x: InOut):
        def odd_part(n):
            while True:
                if n % 2:
                    return n
                n //= 2

        value = x[0]
        for _ in x:
            value += 1
        x[0] = value
        value = 0.5
        for _ in x:
            value *= 3
        x[1] = odd_part(int(8 * value))

    assert applied(reuse, [2**24 + 1, 0], tiles=1) == [2**24 + 3, 9]


def test_a_tuple_of_numbers_is_carried_through_loops_and_branches():
    def kernel(x: InOut):
        fibonacci = (0, 1)
        best = (-1, 0)
        for i in range(len(x)):
            if x[i] > best[0]:
                best = (x[i], i)
            while fibonacci[0] < x[i]:
                fibonacci = (fibonacci[1], fibonacci[0] + fibonacci[1])
            x[i] = 100 * fibonacci[0] + best[1]

    data = np.array([4, 2, 30, 9, 31, 60], np.int32)
    expected = data.tolist()
    kernel(expected)
    assert applied(codelet(kernel), data, tiles=1) == expected


@pytest.mark.parametrize("other", [(1, 2, 3), 1, (1, (2, 3))])
def test_a_carried_tuple_must_keep_its_form(other):
    @codelet
    def kernel(x: InOut):
        pair = (0, 1)
        for i in range(len(x)):
            x[i] = pair[0]
            pair = other

    with pytest.raises(ipu.TraceError, match=r"test_codelets.py:\d+: .*'pair'.*always a tuple of as many numbers"):
        applied(kernel, [1, 2])


def test_a_long_fixed_range_is_not_unrolled():
    @codelet
    def count(x: InOut):
        for n, i in enumerate(reversed(range(2000))):
            x[0] += n * (i == 5)

    assert applied(count, [0], tiles=1) == [1994]


def test_a_changed_constant_is_seen():
    step, table = 1, [1]

    @codelet
    def by_name(x: InOut):
        x[0] += step

    @codelet
    def by_list(x: InOut):
        x[1] += table[0]

    def build():
        nonlocal step
        x = ipu.zeros(2)
        for step in (1, 10):
            table[0] = step
            by_name(x)
            by_list(x)
        return x

    assert evaluate(build, 1).tolist() == [11, 11]


def greet():
    print("hello")


def test_a_helper_prints_when_the_device_gets_there(backend, capsys):
    @codelet
    def talk(x: In):
        greet()
        ipu.print("{:.10f}", x[0])

    with ipu.Program(1) as program:
        talk(ipu.tensor([1 + 2.0**-30], ipu.twofloat32))
    assert capsys.readouterr() == ("", "")
    ipu.run(program, backend=backend)
    assert capsys.readouterr().err == "hello\n1.0000000009\n"


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (5, 31, 7), (8, 16, 2)])
@pytest.mark.parametrize(("operands", "result"), [("float32", "float32"), ("float16", "float32"), ("float16",) * 2])
def test_the_matrix_unit_sums_in_ascending_order(m, n, k, operands, result):
    @codelet
    def multiply(c: InOut, fresh: Out, a: In, b: In):
        ipu.matrix_multiply(c, a, b, accumulate=True)
        ipu.matrix_multiply(fresh, a, b)

    random = np.random.default_rng(m)
    a, b = (random.standard_normal(shape).astype(operands) for shape in ((m, k), (k, n)))
    c = random.standard_normal((m, n)).astype(result)

    def build():
        outputs = ipu.tensor(c), ipu.empty(c.shape, result)
        multiply(*outputs, ipu.tensor(a), ipu.tensor(b, mapping=ipu.replicated()))
        return outputs

    products = [np.outer(np.float32(a[:, i]), np.float32(b[i])) for i in range(k)]
    for actual, start in zip(evaluate(build, 2), (np.float32(c), 0), strict=True):
        assert_same_bits(actual, sum(products, start).astype(result))


def test_codelets_work_in_notebook_cells(monkeypatch):
    names = {"ipu": ipu, "__name__": "__main__"}

    def run_cell(number, text):
        name = f"<ipython-input-{number}-0>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), names)

    run_cell(1, "@ipu.codelet\ndef bump(x: ipu.InOut):\n    x[0] = helper(x[0])")
    for number in (2, 3):
        run_cell(number, f"def helper(v):\n    return v + {number} if v else 0")
        assert applied(names["bump"], [1, 0]) == [1 + number, 0]


def test_a_function_without_source_is_refused():
    exec("def bump(x):\n    pass", names := {})
    with ipu.Program(1), pytest.raises(ipu.TraceError, match="kept no source for 'bump'"):
        codelet(names["bump"])(ipu.zeros(1))


REFUSED = {
    "try: pass\nexcept Exception: pass": "cannot contain `try:`",
    "with open('f'): pass": "(With)",
    "import os": "(Import)",
    "raise ValueError": "(Raise)",
    "a = {1: 2}": "(Dict)",
    "x[0] = 1": "it is an input",
    "out[0] = x": "write x[i]",
    "out[:] = 0": "one by one",
    "out[0.5] = 0": "must be an integer",
    "out[0, 0] = 0": "too many indices",
    "out[0] = missing": "name 'missing' is not defined",
    "out[0] = sum(x)": "Write a for loop",
    "out[0] = np.sort(x)": "no numpy.sort",
    "out[0] = OUTSIDE[0]": "passed to the codelet",
    "out[0] = ipu.zeros(1)[0]": "outside codelets",
    "out = 1": "assign out[0]",
    "KEPT.append(x[0])": "Use local()",
    "total = 1": "assign total[0]",
    "return 1": "returns nothing",
    "kernel(out, x, total)": "calls itself",
    "a = ipu.local(len(x))": "only at run time",
    "a = ipu.local(10**6)": "Pass a tensor",
    "for i in ipu.worker_range(3): pass": 'kind="workers"',
    "for i in ipu.workers(): pass": "supervisor",
    "for i in range(0, 3, 0): pass": "must not be zero",
}


@pytest.mark.parametrize("text", REFUSED)
def test_unsupported_python_is_refused_with_its_line(text):
    source = "import numpy as np, ipusim as ipu\ndef kernel(out: ipu.Out, x, total: ipu.Out):\n    pass\n"
    with module_from(source + textwrap.indent(text, "    ")) as module, ipu.Program(2):
        module.OUTSIDE, module.KEPT = ipu.zeros(2), []
        with pytest.raises(ipu.TraceError, match=r"^[^ ]*generated.py:4: .*" + re.escape(REFUSED[text])):
            codelet(module.kernel)(ipu.empty(4), ipu.zeros(4), ipu.empty((), mapping=ipu.on_tile(0)))


def test_workers_keep_their_own_names_and_shares():
    @codelet(kind="supervisor")
    def gather(x: InOut):
        total = 0
        for w in ipu.workers():
            total += x[w]

    @codelet(kind="workers")
    def pair(x: InOut):
        for i, value in zip(worker_range(len(x)), x, strict=True):
            x[i] = value

    for kernel, message in ((gather, "each has its own"), (pair, "zip cannot take worker_range")):
        with ipu.Program(1), pytest.raises(ipu.TraceError, match=message):
            kernel(ipu.zeros(6))


def test_copies_of_a_replicated_tensor_cannot_come_to_differ():
    @codelet
    def first(out: Out, x: In):
        out[0] = x[0]

    with ipu.Program(2), pytest.raises(ipu.TraceError, match="writes the replicated tensor"):
        first(ipu.scalar(0.0), ipu.zeros(4))


@pytest.mark.parametrize("settings", [type("Settings", (), {}), ModuleType("settings")])
def test_each_call_sees_the_present_attributes_of_a_class_or_module(settings):
    @codelet
    def add(x: InOut):
        x[0] += settings.rate

    def twice(x):
        for rate in (1.0, 10.0):
            settings.rate = rate
            add(x)

    assert applied(twice, [0.0], tiles=1) == [11]
