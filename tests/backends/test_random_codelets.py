"""A random codelet is valid Python, so calling it on each tile's NumPy arrays gives the expected answer."""

import numpy as np
from harness import assert_same_bits, examples, module_from, run_both
from hypothesis import given, note
from hypothesis import strategies as st

import ipusim as ipu

WORKERS = 6
HEADER = """
import numpy as np
from ipusim import In, InOut, local, tile_id, worker_id, worker_range, workers
"""
INTEGERS, FLOATS = ("a", "b", "c"), ("u", "v")
RANDOM, KINDS = st.randoms(use_true_random=True), st.sampled_from(["single", "workers", "supervisor"])


class Writer:
    """Values are typed as int32 or float32 throughout, so that Python's own numbers never compute alone."""

    def __init__(self, random, fixed_path):
        self.pick, self.random = random.choice, random
        self.lines, self.indices, self.helpers = [], [], []
        self.count, self.shared = 0, False
        # Without loads from changing data, a codelet's path is fixed, and the native backend rehearses it.
        self.sources = ["table"] if fixed_path else ["table", "ints", "scratch"]

    def index(self, array):
        return f"{self.integer(1)} % len({array})"

    def integer(self, depth=2):
        leaves = [*INTEGERS, *(f"np.int32({index})" for index in self.indices), "np.int32(len(ints))", "tile_id()"]
        if not depth:
            return self.pick([*leaves, f"np.int32({self.pick([0, 1, -1, 5, 33, -(2**31)])})"])
        x, y = self.integer(depth - 1), self.integer(depth - 1)
        array, operator = self.pick(self.sources), self.pick(["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"])
        choices = [x, f"({x} {operator} {y})", f"({x} {operator} {self.pick([1, 2, 7])})", f"min({x}, {y})"]
        choices += [f"{array}[{x} % len({array})]"] * 2 + [f"({x} if {self.condition(depth - 1)} else {y})"]
        choices += [f"abs({x})", f"({x} or {y})", f"({x}, {y}, c)[b % 3]"]
        return self.pick(choices + [f"{helper}({x}, {y}, u, ints, reals, table)" for helper in self.helpers])

    def real(self, depth=2):
        if not depth:
            return self.pick([*FLOATS, "np.float32(0.1)", f"np.float32({self.pick(INTEGERS)})", "reals[-1]"])
        x, y = self.real(depth - 1), self.real(depth - 1)
        choices = [x, f"({x} {self.pick('+-*/')} {y})", f"({x} * 0.3)", f"reals[{self.index('reals')}]"]
        return self.pick([*choices, f"np.sqrt({x})", f"({x} if {self.condition(0)} else -{y})"])

    def condition(self, depth=1):
        x, y = self.integer(depth), self.integer(depth)
        choices = [f"{x} {self.pick(['<', '<=', '==', '!='])} {y}", f"{x} % 2", f"0 <= {x} < {y}", f"{x} in (0, 1, 5)"]
        if len(self.sources) > 1:
            choices.append(f"{self.real(0)} < {self.real(0)}")
        if depth:
            choices += [f"({self.condition(0)} {self.pick(['and', 'or', 'and not'])} {self.condition(0)})"] * 2
        return self.pick(choices)

    def block(self, level, exits, most=3):
        for _ in range(self.random.randint(1, most)):
            self.statement(level, exits)

    def statement(self, level, exits):
        def line(text, deeper=0):
            self.lines.append("    " * (level + deeper) + text)

        kind = self.pick(["assign", "assign", "store", "exit"] + ["if", "for", "for", "while"] * (level < 4))
        if kind == "if":
            for header in self.pick([["if"], ["if", "else"], ["if", "elif", "else"]]):
                line("else:" if header == "else" else f"{header} {self.condition()}:")
                self.block(level + 1, exits, 2)
                if exits and not self.random.randrange(5):
                    line(self.pick(exits), 1)
        elif kind in ("for", "while"):
            self.count += 1
            index, bound = f"i{self.count}", f"{self.integer(1)} % 5"
            if kind == "while":
                line(f"{index} = 0")
                line(f"while {index} < {bound}:")
                line(f"{index} += 1", 1)
            else:
                spans = [f"range({bound})", f"range({bound}, -2, -2)", f"reversed(range(1, {bound}))", "(3, 1)"]
                spans += ["range(3)", "table", f"range(0, {bound}, a % 2 + 1)", "table[1:]"]
                shares = ["worker_range(len(ints))", "worker_range(20, a % 4, -3)"] * 3 * self.shared
                line(f"for {index} in {self.pick(spans + shares)}:")
            self.indices.append(index)
            self.block(level + 1, [*(e for e in exits if "return" in e), "break", "continue"])
            self.indices.pop()
            if not self.random.randrange(5):
                line("else:")
                self.block(level + 1, exits, 1)
        elif kind == "exit" and exits:
            line(f"if {self.condition()}:")
            line(self.pick(exits), 1)
        elif kind == "store":
            array = self.pick(["ints", "scratch", "reals"])
            value = self.real() if array == "reals" else self.integer()
            line(f"{array}[{self.index(array)}] {self.pick(['=', '+='])} {value}")
        else:
            integer = f"{self.pick(INTEGERS)} {self.pick(['=', '+=', '^='])} {self.integer()}"
            line(self.pick([integer, integer, f"{self.pick(FLOATS)} = {self.real()}", "a, b = b, a + c"]))

    def body(self, level, exits):
        start = ["a, b, c = table[0], table[-1], np.int32(2)", "u = v = reals[0]", "scratch = local(3, np.int32)"]
        end = ["ints[0] += a + 3 * b + 5 * c + scratch[1]", "reals[0] = u - v"]
        self.lines += ["    " * level + text for text in start]
        self.block(level, exits, 4)
        self.lines += ["    " * level + text for text in end]

    def module(self, kind):
        for name in self.pick([[], ["helper"]]):
            self.lines += [f"def {name}(a, b, u, ints, reals, table):", "    c, v, scratch = a, u, local(3, np.int32)"]
            self.block(1, ["return a", "return b + 1"], 2)
            self.lines.append("    return a - b + c")
            self.helpers.append(name)
        self.lines.append("def kernel(ints: InOut, reals: InOut, table: In):")
        self.shared = kind != "single"
        if kind == "supervisor":
            self.lines += ["    for turn in range(2):", "        for worker in workers():"]
            self.indices += ["worker", "turn"]
            self.body(3, [])
        else:
            self.indices += ["worker_id()"]
            self.body(1, ["return"])
        return HEADER + "\n".join(self.lines) + "\n"


class PythonTile:
    """What the intrinsics mean. Workers take turns, which is also the simulator's order."""

    def __init__(self, tile):
        self.tile, self.worker = tile, 0

    def workers(self):
        for self.worker in range(WORKERS):
            yield self.worker

    def worker_range(self, *bounds):
        whole = range(*bounds)
        each = -(-len(whole) // WORKERS)
        return whole[self.worker * each : (self.worker + 1) * each]

    def run(self, module, kind, *arrays):
        vars(module).update(workers=self.workers, worker_range=self.worker_range, local=np.zeros)
        vars(module).update(tile_id=lambda: np.int32(self.tile), worker_id=lambda: self.worker)
        with np.errstate(all="ignore"):
            for _ in self.workers() if kind == "workers" else [0]:
                module.kernel(*arrays)


def check(source, kind, sizes, table, run):
    note(source)
    generator, total = np.random.default_rng(0), sum(sizes)
    ints, reals = generator.integers(-9, 40, total, np.int32), generator.standard_normal(total, np.float32)
    with module_from(source) as module:
        with ipu.Program(len(sizes)) as program:
            tensors = [ipu.tensor(array, mapping=ipu.counts(sizes)) for array in (ints, reals)]
            with ipu.repeat(2):
                ipu.codelet(kind=kind)(module.kernel)(*tensors, ipu.tensor(table, persistent=True).reshape(-1))
            ipu.output("ints", tensors[0])
            ipu.output("reals", tensors[1])
        parts = zip(*(np.split(array, np.cumsum(sizes)[:-1]) for array in (ints, reals)), table, strict=True)
        for tile, arrays in [*enumerate(parts)] * 2:
            PythonTile(tile).run(module, kind, *arrays)
    result = run(program)
    assert_same_bits(result["ints"], ints)
    assert_same_bits(result["reals"], reals)


def tables(random, count):
    return np.int32([[random.randint(-3, 8) for _ in range(3)] for _ in range(count)])


@examples(20, shrink=False)
@given(RANDOM, KINDS, st.booleans(), st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_a_random_codelet_agrees_with_python(random, kind, fixed_path, sizes):
    check(Writer(random, fixed_path).module(kind), kind, sizes, tables(random, len(sizes)), run_both)


@examples(6, shrink=False)
@given(RANDOM, KINDS)
def test_a_random_codelet_on_many_similar_tiles(random, kind):
    """The native backend runs such tiles in lockstep, unless the codelet has a local array or asks for its tile."""
    source = Writer(random, fixed_path=True).module(kind)
    source = source.replace("local(3, np.int32)", "ints[:3]").replace("tile_id()", "c")
    table = tables(random, 3)[[random.randrange(3) for _ in range(70)]]
    check(source, kind, [random.choice([3, 8]) for _ in table], table, ipu.run)
