"""TileLang's own lowering, for a kernel's generated source and for simulating what the compiler made of it."""

from dataclasses import dataclass
from typing import Any

import tilelang
from tilelang import tvm

from tilewright.verifier.ir.nodes import Function
from tilewright.verifier.ir.reader import read


@dataclass
class Lowered:
    source: str
    host_source: str
    host_ir: str
    device_ir: dict[str, str]

    def function(self) -> Function:
        return read(self.host_ir, self.device_ir)


def lower(function: Any, target: Any, options: dict[str, Any]) -> Lowered:
    from tilewright.verifier.backends.lowering import KeepHost

    hosts: list[Any] = []
    with tvm.transform.PassContext(opt_level=3, config=options, instruments=[KeepHost(hosts)]), target:
        made = tilelang.lower(function, target=target)
    kernels = {name.name_hint: tvm.ir.save_json(kernel) for name, kernel in made.device_mod.functions.items()}
    return Lowered(made.kernel_source, str(made.host_mod), tvm.ir.save_json(hosts[0]), kernels)
