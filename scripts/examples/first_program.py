"""Four floats travel from tile 42 to remote memory, back, and to the host. Then their sum chooses a branch."""

import ipusim as ipu

with ipu.Program() as program:
    a = ipu.tensor([1.0, 2.0, 3.0, 4.0], mapping=ipu.on_tile(42))
    a = a.to_remote().to_tiles()
    ipu.callback(lambda values: print("The host got", values), a)
    ipu.print("a = {}", a)
    with ipu.if_(a.sum() == 0):
        a += 2
    with ipu.else_(), ipu.repeat(10):
        a += 1
    ipu.output("a", a)
result = ipu.run(program)
print(result["a"], f"after {result.cycles:,} modelled cycles")
