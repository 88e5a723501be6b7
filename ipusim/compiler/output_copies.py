"""An output is traced as a copy. If nothing writes the tensor afterwards, the tensor itself will do."""

from dataclasses import replace

from ipusim.ir.program import Call, Graph, Map, Read, Step, Variable, all_steps


def without_needless_copies(graph: Graph) -> Graph:
    """Otherwise a tensor that fills more than half of its tiles' memory could not be an output."""
    copies, originals = set(graph.outputs.values()), dict[Variable, Variable]()
    written_later: set[Variable] = set()
    seen_functions: set[int] = set()

    def note_writes(body: list[Step]) -> None:
        for step in all_steps(body):
            written_later.update(step.writes())
            if isinstance(step, Call) and step.function not in seen_functions:
                seen_functions.add(step.function)
                note_writes(graph.functions[step.function])

    main: list[Step] = []
    for step in reversed(graph.main):
        if isinstance(step, Map) and step.out in copies and isinstance(read := step.operands[0], Read):
            if read.variable not in written_later and read.variable.shape == step.out.shape:
                originals[step.out] = read.variable
                continue
        main.append(step)
        if len(originals) < len(copies):
            note_writes([step])
    return replace(graph, main=main[::-1], outputs={name: originals.get(v, v) for name, v in graph.outputs.items()})
