"""Turns a traced program into an executable: fusion, exchange plans, memory allocation and prices."""

from dataclasses import replace

from ipusim.compiler.executable import Executable
from ipusim.compiler.flattening import flatten
from ipusim.compiler.fusion import Fusion
from ipusim.compiler.liveness import Liveness
from ipusim.compiler.memory import assign_slots, check_fit, measure_memory
from ipusim.compiler.output_copies import without_needless_copies
from ipusim.compiler.traffic import TrafficCounter
from ipusim.ir.program import Graph


def compile_graph(graph: Graph, must_fit: bool = True) -> Executable:
    graph = Fusion(replace(without_needless_copies(graph), variables=list(graph.variables))).run()
    liveness, traffic = Liveness(graph), TrafficCounter(graph.machine, graph.tiles)
    steps, live = flatten(graph, liveness, traffic)
    memory = measure_memory(graph, steps, live, traffic)
    executable = Executable(
        machine=graph.machine,
        tiles=graph.tiles,
        steps=steps,
        variables=graph.variables,
        live=live,
        slots=assign_slots(graph.variables, live),
        written=liveness.written,
        inputs=dict(graph.inputs),
        outputs=dict(graph.outputs),
        memory=memory,
    )
    if must_fit:
        check_fit(executable)
    return executable
