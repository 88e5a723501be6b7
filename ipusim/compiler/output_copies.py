"""The pass that saves the copy of an output.

An output is traced as a copy. If nothing writes the tensor afterwards, the tensor itself will do. Without this, a
tensor that fills more than half of its tiles' memory could not be an output.
"""

from dataclasses import replace

from ipusim.ir.program import Graph, Map, Read, Step, Variable, all_steps


def without_needless_copies(graph: Graph) -> Graph:
    copied = set(graph.outputs.values())
    # The steps that might go, each with the variable that would then be the output.
    candidates: dict[Step, Variable] = {}
    for step in graph.main:
        if isinstance(step, Map) and step.out in copied and (original := _copied_whole(step)):
            candidates[step] = original

    needless: set[Step] = set()
    originals: dict[Variable, Variable] = {}
    written_later: set[Variable] = set()
    # Going backwards, a function is entered at its last call, which is the one that counts.
    for step in all_steps(reversed(graph.main), graph.functions):
        if not candidates:
            break
        original = candidates.pop(step, None)
        if isinstance(step, Map) and original and original not in written_later:
            needless.add(step)
            originals[step.out] = original
        else:
            written_later.update(step.writes())

    main = [step for step in graph.main if step not in needless]
    outputs = {name: originals.get(copy, copy) for name, copy in graph.outputs.items()}
    return replace(graph, main=main, outputs=outputs)


def _copied_whole(copy: Map) -> Variable | None:
    """The variable that a copy reads, if it has the copy's shape."""
    operand = copy.operands[0]
    if isinstance(operand, Read) and operand.variable.shape == copy.out.shape:
        return operand.variable
    return None
