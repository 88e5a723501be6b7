"""What a tile's compiler could do with a kernel: fold addresses into loads, and hoist invariants.

Nothing here changes a kernel. The answers only decide which of its statements are paid for, and how often.
"""

from collections import Counter, defaultdict

from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Buffer, For, Load, Op, Reg, Spread, Store, inputs_of, outputs_of, walk
from ipusim.ir.types import BOOL, FLOAT16, FLOAT32

ACCUMULATORS = 16
_LINEAR = {"add", "sub", "mul", "offset", "stride", "cast", "copy"}


def value_registers(body: Block) -> set[Reg]:
    """The registers that instructions must compute.

    Loads and stores add a base to an index and step their pointers, so sums and products that serve only as addresses
    cost nothing. Neither do those that serve only the simulator's checks and prints.
    """
    definitions: dict[Reg, list[Op]] = defaultdict(list)
    used_as_address: list[Atom] = []
    used_as_value: list[Atom] = []
    for statement in walk(body):
        if isinstance(statement, Op):
            definitions[statement.out].append(statement)
        elif isinstance(statement, Load):
            used_as_address.append(statement.index)
        elif isinstance(statement, Store):
            used_as_address.append(statement.index)
            used_as_value.append(statement.value)
        elif isinstance(statement, code.MatrixMultiply):
            used_as_address += inputs_of(statement)
        elif not isinstance(statement, code.Check | code.Print):
            used_as_value += inputs_of(statement)

    # The terms of an address are free as far back as it is linear. Any other operation in it must be computed.
    addresses: set[Reg] = set()
    while used_as_address:
        atom = used_as_address.pop()
        if isinstance(atom, Reg) and atom not in addresses:
            addresses.add(atom)
            for op in definitions[atom]:
                if is_linear(op):
                    used_as_address += op.args
                else:
                    used_as_value.append(atom)

    values: set[Reg] = set()
    while used_as_value:
        atom = used_as_value.pop()
        if isinstance(atom, Reg) and atom not in values:
            values.add(atom)
            for op in definitions[atom]:
                used_as_value += op.args
    return values


def invariant_statements(loop: For | Spread) -> Block:
    """The operations and loads directly in a loop that give the same result in every pass."""
    varying = {loop.out} | {register for statement in walk(loop.body) for register in outputs_of(statement)}
    written = code.buffers_written(loop.body)
    invariant: Block = []
    for statement in loop.body:
        if not isinstance(statement, Op | Load) or statement.out.mutable:
            continue
        reads_written_array = isinstance(statement, Load) and statement.buffer in written
        if not reads_written_array and varying.isdisjoint(inputs_of(statement)):
            varying.remove(statement.out)
            invariant.append(statement)
    return invariant


def conversions_between_pipelines(body: Block) -> set[int]:
    """The `id` of each cast between an integer and a float whose integer is in the main pipeline's registers.

    An integer that comes straight from memory, or only goes there, can use the floating-point pipeline's.
    """
    statements = list(walk(body))
    loaded = {statement.out for statement in statements if isinstance(statement, Load)}
    computed_with: set[Atom] = {
        register for each in statements if not isinstance(each, Store) for register in inputs_of(each)
    }
    computed_with |= {statement.index for statement in statements if isinstance(statement, Store)}
    crossing = set()
    for cast in statements:
        if not isinstance(cast, Op) or cast.op != "cast" or BOOL in (cast.out.dtype, cast.args[0].dtype):
            continue
        source = cast.args[0]
        to_float = cast.out.dtype.is_float and not source.dtype.is_float
        to_integer = source.dtype.is_float and not cast.out.dtype.is_float
        if (to_float and source not in loaded) or (to_integer and cast.out in computed_with):
            crossing.add(id(cast))
    return crossing


def accumulators(body: Block) -> set[Buffer]:
    """The local arrays that assembly would keep in the accumulators: the first that fit there together."""
    arrays = (statement.buffer for statement in walk(body) if isinstance(statement, code.Clear))
    kept: set[Buffer] = set()
    for array in arrays:
        fits = array.size + sum(other.size for other in kept) <= ACCUMULATORS
        if fits and array.dtype in (FLOAT16, FLOAT32):
            kept.add(array)
    return kept


def absorbed_operations(body: Block) -> set[int]:
    """The `id` of each operation that assembly gets for nothing from an instruction that accumulates.

    Such an instruction multiplies and adds at once, and widens float16 operands on the way.
    """
    operations = [statement for statement in walk(body) if isinstance(statement, Op) and statement.out.dtype.is_float]
    uses = Counter(register for statement in walk(body) for register in inputs_of(statement))
    products = {op.out: op for op in operations if op.op == "mul" and op.out.dtype in (FLOAT16, FLOAT32)}
    absorbed = set()
    for op in operations:
        if op.op == "cast" and (op.args[0].dtype, op.out.dtype) == (FLOAT16, FLOAT32):
            absorbed.add(id(op))
        elif op.op in ("add", "sub"):
            terms = [products[term] for term in op.args if term in products and uses[term] == 1]
            absorbed.update(id(product) for product in terms[:1])
    return absorbed


def is_linear(op: Op) -> bool:
    """Whether an operation can be part of an address."""
    return op.op in _LINEAR and not any(atom.dtype.is_float for atom in (op.out, *op.args))
