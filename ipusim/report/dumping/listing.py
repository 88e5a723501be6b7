"""The lines of a dump."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from ipusim.compiler.executable import Executable, Superstep
from ipusim.compiler.traffic import LOCAL, RECEIVED, SENT, ExchangeLoads, Traffic
from ipusim.compiler.unflattening import unflatten
from ipusim.ir.code import NOWHERE, Location, Print, buffers_read, walk
from ipusim.ir.program import (
    Branch,
    Call,
    Compute,
    Declare,
    Emit,
    Exchange,
    HostCall,
    ReadClock,
    Repeat,
    Step,
    Transfer,
    Variable,
    While,
    all_steps,
)
from ipusim.report.dumping.cycles import Cycles, InitialData, Span
from ipusim.report.text import table
from ipusim.report.wording import counted, printable

_WIDTH = 120
# Deeply nested lines go past the width rather than get narrower than this.
_NARROWEST = 60
_DETAIL_INDENT = "    "
_LABEL_WIDTH = 10
_LONGEST_SOURCE = 80


class Listing:
    """The writer of one executable's dump: a summary, the main body, the functions, and a table of tensors."""

    def __init__(self, executable: Executable, initial: InitialData) -> None:
        self._executable = executable
        self._outline = unflatten(executable.steps)
        self._cycles = Cycles(executable, self._outline, initial)
        self._step_numbers = {step: number for number, step in enumerate(executable.steps)}
        self._number_width = len(str(len(executable.steps)))
        self._tensors = self._used_tensors()
        self._uses_of_name = Counter(variable.name for variable in self._tensors)
        self._described: dict[Traffic, list[str]] = {}
        self._lines: list[str] = []
        self._depth = 0

    def text(self) -> str:
        sections = [self._summary(), self._section("main", self._outline.main)]
        for number, body in enumerate(self._outline.functions):
            sections.append(self._section(_function_name(number), body))
        if self._tensors:
            sections.append(self._tensor_table())
        return "\n\n".join(sections)

    def _summary(self) -> str:
        executable = self._executable
        machine = executable.machine
        ipus = machine.ipus_for(executable.tiles)
        supersteps = sum(isinstance(step, Superstep) for step in executable.steps)
        total = self._cycles.of_body(self._outline.main)
        peaks = executable.memory.peak
        fullest = f"{peaks.max():,} of {machine.tile_bytes:,} bytes, on tile {peaks.argmax()}"
        if peaks.max() > machine.tile_bytes:
            fullest += ": the program does not fit"
        facts = [
            ("Device", f"{counted(executable.tiles, 'tile')} of {counted(ipus, 'IPU')} ({machine.name})"),
            ("Code", counted(supersteps, "superstep")),
            ("Modelled cycles", "known only from a run" if total is None else str(total)),
            ("Fullest tile", fullest),
        ]
        return table(facts, "<<")

    def _section(self, title: str, body: list[Step]) -> str:
        self._lines = [f"{title}:"]
        self._depth = 0
        self._body(body)
        return "\n".join(self._lines)

    def _tensor_table(self) -> str:
        rows = [("Tensor", "Type", "Bytes", "Lies on", "Made at", "Role")]
        for variable in self._tensors:
            kind = f"{variable.dtype}{list(variable.shape) if variable.shape else ''}"
            made_at = str(variable.where.shortened())
            size = f"{variable.nbytes:,}"
            rows.append((self._name(variable), kind, size, _home(variable), made_at, self._role(variable)))
        return table(rows, "<<><<<")

    # Control flow

    def _body(self, body: list[Step]) -> None:
        # A declaration only starts a tensor's life, and does nothing on the device.
        steps = [step for step in body if not isinstance(step, Declare)]
        if not steps:
            self._write("nothing")
        for step in steps:
            self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Superstep():
                self._superstep(step)
            case Repeat():
                self._repeat(step)
            case While():
                self._while(step)
            case Branch():
                self._branch(step)
            case Call():
                self._write_control(f"call {_function_name(step.function)}", step, self._cycles.of(step))
            case _:
                self._host_step(step)

    def _repeat(self, loop: Repeat) -> None:
        times = counted(loop.count, "time") if isinstance(loop.count, int) else f"{self._name(loop.count)} times"
        self._write_control(f"repeat {times}:", loop, self._cycles.of_body(loop.body), per=" a pass")
        with self._indented():
            self._body(loop.body)

    def _while(self, loop: While) -> None:
        condition = self._name(loop.condition)
        one_pass = self._cycles.of_body(loop.test + loop.body)
        self._write_control("loop:" if loop.test else f"while {condition}:", loop, one_pass, per=" a pass")
        with self._indented():
            if loop.test:
                self._body(loop.test)
                self._write(f"leave the loop unless {condition}")
            self._body(loop.body)

    def _branch(self, branch: Branch) -> None:
        self._write_control(f"if {self._name(branch.condition)}:", branch, None)
        with self._indented():
            self._body(branch.body)
        if branch.otherwise:
            self._write("else:")
            with self._indented():
                self._body(branch.otherwise)

    def _write_control(self, words: str, step: Step, cycles: Span | None, per: str = "") -> None:
        cost = f"{cycles} cycles{per}, " if cycles else ""
        self._write(f"{words}  ({cost}{step.where.shortened()})")

    # Supersteps and host steps

    def _superstep(self, step: Superstep) -> None:
        self._write_heading("superstep", step, self._superstep_cycles(step))
        shown = NOWHERE
        for phase in step.phases:
            if isinstance(phase, Declare):
                continue
            if phase.where != shown:
                shown = phase.where
                self._write_source(shown)
            if isinstance(phase, Compute):
                self._compute(phase, step)
            else:
                self._exchange(phase, step)
        if step in self._cycles.failures:
            self._write_detail("fails", self._cycles.failures[step])

    def _superstep_cycles(self, step: Superstep) -> str:
        total = self._cycles.of(step)
        exchange = self._cycles.exchange(step)
        sync = self._cycles.sync(step)
        terms = [f"{exchange:,} exchange"] if step.exchange else []
        terms.append(f"{sync:,} sync")
        if total is None:
            return f"? cycles = ? compute + {' + '.join(terms)}"
        if step.computes:
            terms.insert(0, f"{total.most - exchange - sync:,} compute")
        return f"{total} cycles = {' + '.join(terms)}"

    def _compute(self, compute: Compute, step: Superstep) -> None:
        kernel = compute.kernel
        loaded = buffers_read(kernel.body)
        read = [variable for variable, buffer in zip(compute.args, kernel.buffers, strict=True) if buffer in loaded]
        tiles = "every tile" if compute.tiles is None else _tiles(compute.tiles)
        written = compute.writes()
        one_line = f"{kernel.name} on {tiles}: {self._flow(read, written)}"
        if len(one_line) <= self._room():
            self._write_detail("compute", one_line)
        else:
            self._write_detail("compute", f"{kernel.name} on {tiles}")
            self._write_detail("  reads", self._names(read))
            self._write_detail("  writes", self._names(written))
        if self._cycles.of(step) is not None:
            return
        if any(isinstance(statement, Print) for statement in walk(kernel.body)):
            self._write_detail("  cycles", "are known only from a run, since it prints")
        elif steering := self._cycles.steering(compute):
            self._write_detail("  cycles", f"depend on the data in {self._names(steering)}")

    def _exchange(self, exchange: Exchange, step: Superstep) -> None:
        assert step.traffic
        copies = dict.fromkeys(self._flow([copy.source], [copy.target]) for copy in exchange.copies)
        self._write_detail("exchange", ", ".join(copies))
        if step.traffic not in self._described:
            loads = ExchangeLoads(exchange, self._executable.machine, self._executable.tiles).loads
            self._described[step.traffic] = [_between_tiles(loads), *_between_ipus(step.traffic)]
        for line in self._described[step.traffic]:
            self._write_detail("", line)

    def _host_step(self, step: Step) -> None:
        flow = self._flow(step.reads(), step.writes())
        cycles = f"{self._cycles.of(step)} cycles"
        match step:
            case Transfer():
                moved = self._cycles.moved(step)
                self._write_heading(f"{moved.memory} transfer", step, f"{cycles}, {counted(moved.size, 'byte')}")
                label = "copy"
                flow = self._flow([step.source], [step.target])
                if isinstance(step.offset, Variable):
                    flow += f", at row {self._name(step.offset)}"
                elif step.offset:
                    flow += f", at row {step.offset:,}"
            case HostCall():
                size = self._cycles.moved(step).size
                self._write_heading("callback", step, f"{cycles}, {counted(size, 'byte')}")
                label = "host"
            case Emit():
                self._write_heading("print or record", step, cycles)
                label = "send"
                flow = self._names(step.values)
            case _:
                assert isinstance(step, ReadClock)
                self._write_heading("clock", step, cycles)
                label = "set"
                flow = self._name(step.out)
        self._write_source(step.where)
        self._write_detail(label, flow)

    # Tensors

    def _used_tensors(self) -> list[Variable]:
        """Those that are left after fusion, in the order in which they were made."""
        used = {*self._executable.inputs.values(), *self._executable.outputs.values()}
        for step in all_steps(self._outline.main, self._outline.functions):
            for part in step.phases if isinstance(step, Superstep) else [step]:
                used.update(part.reads() + part.writes())
        return sorted(used, key=lambda variable: variable.id)

    def _role(self, variable: Variable) -> str:
        executable = self._executable
        roles = [f"input '{name}'" for name, given in executable.inputs.items() if given == variable]
        if not roles and executable.is_constant(variable):
            roles.append("constant")
        elif variable.persistent:
            roles.append("persistent")
        roles += [f"output '{name}'" for name, given in executable.outputs.items() if given == variable]
        return ", ".join(roles)

    def _name(self, variable: Variable) -> str:
        """Its name, and its number too if the name alone would be ambiguous."""
        return variable.name if self._uses_of_name[variable.name] == 1 else repr(variable)

    def _names(self, variables: Iterable[Variable]) -> str:
        return ", ".join(map(self._name, variables)) or "nothing"

    def _flow(self, read: Iterable[Variable], written: Iterable[Variable]) -> str:
        return f"{self._names(read)} -> {self._names(written)}"

    # Layout

    @contextmanager
    def _indented(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    def _margin(self, number: int | None = None) -> str:
        """A column for step numbers, and a bar for each enclosing loop or branch."""
        shown = "" if number is None else str(number)
        return f"{shown:>{self._number_width}}  {'|  ' * self._depth}"

    def _write(self, text: str, number: int | None = None) -> None:
        self._lines.append(self._margin(number) + printable(text))

    def _write_heading(self, kind: str, step: Step, cost: str) -> None:
        stage = f"  [{'/'.join(step.stage)}]" if step.stage else ""
        self._write(f"{kind}: {cost}{stage}", self._step_numbers[step])

    def _write_source(self, where: Location) -> None:
        source = where.text()
        if len(source) > _LONGEST_SOURCE:
            source = source[:_LONGEST_SOURCE] + "..."
        self._write(f"  {where.shortened()}  {source}".rstrip())

    def _room(self) -> int:
        """The columns that are left for the text of a detail."""
        return max(_WIDTH - len(self._margin()) - len(_DETAIL_INDENT) - _LABEL_WIDTH, _NARROWEST)

    def _write_detail(self, label: str, text: str) -> None:
        for line in _wrapped(text, self._room()):
            self._write(f"{_DETAIL_INDENT}{label:<{_LABEL_WIDTH}}{line}")
            label = ""


def _wrapped(text: str, width: int) -> list[str]:
    """The text in lines that end only at commas, since the names of tensors may have spaces."""
    first, *rest = text.split(", ")
    lines = [first]
    for item in rest:
        lines[-1] += ","
        if len(lines[-1]) + len(item) + 2 <= width:
            lines[-1] += f" {item}"
        else:
            lines.append(item)
    return lines


def _function_name(number: int) -> str:
    return f"function {number + 1}"


def _tiles(tiles: np.ndarray) -> str:
    return f"tile {tiles[0]}" if len(tiles) == 1 else counted(len(tiles), "tile")


def _home(variable: Variable) -> str:
    if variable.space != "tile":
        return f"{variable.space} memory"
    return "every tile" if variable.layout.replicated else _tiles(variable.layout.tiles)


def _between_tiles(loads: np.ndarray) -> str:
    parts = []
    if loads[RECEIVED].any():
        senders = _tiles(np.flatnonzero(loads[SENT]))
        receivers = _tiles(np.flatnonzero(loads[RECEIVED]))
        parts.append(f"{counted(loads[RECEIVED].sum(), 'byte')} from {senders} to {receivers}")
    if loads[LOCAL].any():
        parts.append(f"{counted(loads[LOCAL].sum(), 'byte')} within {_tiles(np.flatnonzero(loads[LOCAL]))}")
    return "; ".join(parts) or "no bytes"


def _between_ipus(traffic: Traffic) -> list[str]:
    """A line about the links, if the exchange uses any."""
    if not len(traffic.links):
        return []
    sizes = traffic.links[:, 2]
    source, target, most, _ = traffic.links[sizes.argmax()]
    if len(sizes) == 1:
        return [f"{counted(most, 'byte')} over the link from IPU {source} to {target}"]
    return [f"{sizes.sum():,} bytes over {len(sizes):,} IPU-to-IPU links, at most {most:,} (IPU {source} to {target})"]
