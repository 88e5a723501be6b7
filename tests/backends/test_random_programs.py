"""Random programs are written twice, for NumPy and for the tiles, and must give the same answers.

They compute in int32, where the order of a reduction changes nothing.
"""

import math
from contextlib import contextmanager

import numpy as np
from harness import assert_same_bits, examples, run_both
from hypothesis import given, note
from hypothesis import strategies as st

import ipusim as ipu

TILES = 5
MACHINE = ipu.Machine.load("gc200", tiles_per_ipu=2)


@ipu.codelet
def triple_plus(x: ipu.InOut, amount: int):
    flat = x.reshape(-1)
    for i in range(len(flat)):
        flat[i] = 3 * flat[i] + amount


def numpy_triple_plus(x, amount):
    x[...] = 3 * x + amount


def through_host(x):
    made = ipu.empty_like(x)
    ipu.callback(np.invert, x, into=made)
    return made


class Writer:
    """Each line is kept as a pair: for the tiles, and for NumPy."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.lines, self.shapes, self.functions = [], {}, []
        self.depth = self.count = 0

    def line(self, text, for_numpy=None):
        self.lines.append(tuple("    " * self.depth + each for each in (text, for_numpy or text)))

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def shape(self):
        if self.shapes and self.pick([0, 1]):
            return self.pick(list(self.shapes.values()))
        return tuple(self.pick([1, 2, 2, 3, 3, 4, 4, 7, 7, 0]) for _ in range(self.pick([1, 1, 2, 2, 3, 0])))

    def mapping(self, shape):
        generator, size = np.random.default_rng(self.random.randrange(100)), math.prod(shape)
        choices = ["None", "None", "ipu.replicated()", "ipu.on_tile(3)", "ipu.linear(grain=1)", "ipu.linear([1, 4])"]
        choices.append(f"ipu.by_owner({generator.integers(TILES, size=size).tolist()})")
        if shape:
            choices.append(f"ipu.counts({generator.multinomial(shape[0], [1 / TILES] * TILES).tolist()})")
            choices.append(f"ipu.by_owner({generator.integers(TILES, size=shape[0]).tolist()})")
        return self.pick(choices)

    def key(self, shape):
        parts = [["::-1", "1:", ":-1", "::2", ":", ":"] + (["0", "-1"] if length else []) for length in shape]
        return ", ".join([*map(self.pick, parts), "..."])

    def view(self):
        name = self.pick(list(self.shapes))
        text = self.pick([name, f"{name}[{self.key(self.shapes[name])}]"]) + self.pick(["", "", ".T"])
        return text, eval(text, {name: np.empty(self.shapes[name])}).shape

    def leaf(self, shape):
        same = [name for name, other in self.shapes.items() if other == shape]
        if same and self.pick([1, 1, 1, 0]):
            return self.pick(same)
        if self.shapes and self.pick([1, 1, 0]):
            text, other = self.view()
            if other == shape:
                return text
            if size := math.prod(other):
                return f"{text}.reshape(-1)[numbers({shape}, 1) % {size}]"
        return f"tensor(numbers({shape}, {self.random.randrange(100)}), {self.mapping(shape)})"

    def narrower(self, shape):
        kept = shape[self.pick([0, 0, self.random.randint(0, len(shape))]) :]
        return tuple(self.pick([length, length, 1]) for length in kept)

    def expression(self, shape, depth=2):
        kind = self.pick(["leaf", "binary", "binary", "where", "reduce", "reduce", "move", "join", "pick"])
        if not depth or kind == "leaf":
            return self.leaf(shape)

        def inner(wanted=shape):
            return self.expression(wanted, depth - 1)

        axis = self.random.randint(0, len(shape))
        if kind == "binary":
            sides = [inner(), self.pick([inner(self.narrower(shape)), inner(self.narrower(shape)), "3"])]
            return "(" + f" {self.pick('+-*^')} ".join(sides[:: self.pick([1, -1])]) + ")"
        if kind == "where":
            return f"np.where({inner(self.narrower(shape))} % 3 > 0, {inner()}, {inner(self.narrower(shape))})"
        if kind in ("reduce", "pick") and len(shape) < 3:
            length = self.pick([1, 2, 3, 7])
            wider = inner((*shape[:axis], length, *shape[axis:]))
            if kind == "pick":
                return f"{wider}[{':, ' * axis}{inner(())} % {2 * length} - {length}]"
            return f"{wider}.{self.pick(['sum', 'sum', 'max', 'min', 'prod', 'any'])}({axis}).astype(np.int32)"
        if kind == "join" and axis < len(shape):
            cut = self.random.randint(0, shape[axis])
            parts = [inner((*shape[:axis], n, *shape[axis + 1 :])) for n in (cut, shape[axis] - cut)]
            return f"np.concatenate([{', '.join(parts)}], {axis})"
        moves = [f"remap({inner()}, {self.mapping(shape)})", f"{inner(shape[::-1])}.T", f"via_remote({inner()})"]
        return self.pick([*moves, f"via_host({inner()})", f"{inner()}.astype(np.int16).astype(np.int32)"])

    def condition(self):
        return f"{self.view()[0]}.sum() % 2 == {self.pick([0, 1])}"

    @contextmanager
    def block(self, *header):
        self.line(*header)
        outer, functions = dict(self.shapes), list(self.functions)
        self.depth += 1
        yield
        self.depth -= 1
        self.shapes, self.functions = outer, functions

    def statements(self, most):
        for _ in range(self.random.randint(1, most)):
            simple = [self.define, self.define, self.alias, self.write, self.write, self.update, self.observe]
            nested = [self.repeat, self.branch, self.loop, self.function] if self.depth < 2 else []
            self.pick(simple + nested + [self.call] * 3 * bool(self.functions))()

    def define(self):
        name, shape = self.name(), self.shape()
        self.line(f"{name} = own({self.expression(shape)})")
        self.shapes[name] = shape

    def alias(self):
        name, (text, shape) = self.name(), self.view()
        self.line(f"{name} = {text}")
        self.shapes[name] = shape

    def write(self):
        target, shape = self.view()
        key = "..."
        if shape and shape[0] and self.pick([0, 0, 1]):
            if self.pick([0, 1]):
                key, shape = f"[{shape[0] - 1}, 0]", (2, *shape[1:])
            else:
                key, shape = f"{self.expression((), 1)} % {shape[0]}", shape[1:]
        value = self.expression(self.pick([shape, self.narrower(shape)]))
        # NumPy does not always read an overlapping right-hand side before it writes.
        operator = self.pick(["=", "+=", "^="])
        self.line(f"{target}[{key}] {operator} {value}", f"{target}[{key}] {operator} own({value})")

    def update(self):
        self.line(f"triple_plus({self.view()[0]}, {self.pick([1, 2])})")

    def observe(self):
        self.line(f"record({self.view()[0]})")

    def repeat(self):
        name, count = self.name(), self.pick(["2", "3", "0", f"{self.view()[0]}.sum() % 4"])
        with self.block(f"with ipu.repeat({count}) as {name}:", f"for {name} in counter({count}):"):
            self.shapes[name] = ()
            self.statements(3)

    def branch(self):
        condition = self.condition()
        with self.block(f"with ipu.if_({condition}):", f"if {condition}:"):
            self.statements(2)
        if self.pick([0, 1]):
            with self.block("with ipu.else_():", "else:"):
                self.statements(2)

    def loop(self):
        name = self.name()
        condition = f"({name} < 1) | ({name} < 3) & ({self.condition()})"
        self.line(f"{name} = tensor(numbers((), 0) * 0, None)")
        with self.block(f"with ipu.while_(lambda: {condition}):", f"while {condition}:"):
            self.statements(3)
            self.line(f"{name}[...] += 1")

    def function(self):
        name, parameter, shape, result = self.name(), self.name(), self.shape(), self.shape()
        self.line("@function")
        with self.block(f"def {name}({parameter}):"):
            self.shapes[parameter] = shape
            self.statements(3)
            self.line(f"return {self.expression(result, 1)}")
        self.functions.append((name, shape, result))
        self.call()

    def call(self):
        (function, shape, result), argument, name = self.pick(self.functions), self.name(), self.name()
        self.line(f"{argument} = own({self.expression(shape, 1)})")
        self.line(f"{name} = own({function}({argument}))")
        self.shapes |= {argument: shape, name: result}


def random_program(random):
    writer = Writer(random)
    writer.define()
    writer.define()
    writer.statements(7)
    texts = ["\n".join(side) for side in zip(*writer.lines, strict=True)]
    return *texts, [name for name in writer.shapes if writer.pick([1, 1, 0])]


def numbers(shape, seed):
    return np.asarray(np.random.default_rng(seed).integers(-99, 100, shape), np.int32)


def with_numpy(source, records):
    def own(x, *_):
        return np.array(x, np.int32, order="C")

    names = {"np": np, "ipu": ipu, "numbers": numbers, "triple_plus": numpy_triple_plus, "via_host": np.invert}
    names |= dict.fromkeys(("own", "tensor", "remap", "via_remote"), own)
    names |= {"function": lambda body: body, "counter": lambda count: map(own, range(count))}
    names["record"] = lambda x: records.append((own(x),))
    with np.errstate(all="ignore"):
        exec(source, names)
    return names


def with_tiles(source):
    names = {"np": np, "ipu": ipu, "numbers": numbers, "triple_plus": triple_plus, "function": ipu.function}
    names |= {"own": ipu.Tensor.copy, "remap": ipu.Tensor.remap, "via_host": through_host}
    names["tensor"] = lambda data, mapping: ipu.tensor(data, mapping=mapping)
    names["via_remote"] = lambda x: x.to_remote().to_tiles()
    names["record"] = lambda x: ipu.record("seen", x)
    exec(source, names)
    return names


@examples(25, shrink=False)
@given(st.randoms(use_true_random=True))
def test_a_random_program_agrees_with_numpy(random):
    source, numpy_source, outputs = random_program(random)
    note(source)
    expected = with_numpy(numpy_source, records := [])
    with ipu.Program(TILES, MACHINE) as program:
        traced = with_tiles(source)
        for name in outputs:
            ipu.output(name, traced[name])
    result = run_both(program)
    for name in outputs:
        assert_same_bits(result[name], expected[name], name)
    np.testing.assert_equal(result.records.get("seen", []), records)
    assert ipu.run(program, checks=True).cycles == result.cycles
