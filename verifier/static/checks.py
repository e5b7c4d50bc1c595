"""The static stage: a program's signature, its operands, and the target's limits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.contracts import formula
from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.contracts.primitives import by_operation
from tilewright.contracts.targets import Target
from tilewright.verifier.backends import backend_for
from tilewright.verifier.backends.base import check_threads
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Buffer, Call, Const, Function, Launch, Section, Statement, Var
from tilewright.verifier.ir.walk import find, own_nodes
from tilewright.verifier.program import MOST_SCRATCH_BYTES, Program, known_sizes, sizes_of
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.intervals import Interval, interval
from tilewright.verifier.simulator.run import facts_of, unknown_construct
from tilewright.verifier.simulator.table import extern_name
from tilewright.verifier.static import patterns
from tilewright.verifier.static.allowed import check_allowed


def check(program: Program, contract: Contract, target: Target, shape: Shape) -> None:
    if shape.shape in program.checked:
        return
    with of_untrusted_ir():
        if not program.checked:
            check_what_is_allowed(program, target)
        _signature(program, contract, shape)
        if not program.checked:
            check_meaning(program, target)
        check_limits(program.function, program.known_at(contract, shape), target)
    program.checked.add(shape.shape)


@contextmanager
def of_untrusted_ir() -> Iterator[None]:
    """The IR came from the candidate's process, and need not be anything that TileLang would write."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise Fault("unsupported", f"The IR cannot be checked ({type(error).__name__}: {error}).") from error


def check_what_is_allowed(program: Program, target: Target) -> None:
    if not backend_for(target).has_sections:
        refuse_sections(program.function)
    check_allowed(program)


def check_meaning(program: Program, target: Target) -> None:
    backend_for(target).check(program)
    check_primitives(program.function, target)
    for launch in find(program.function, Launch):
        patterns.check_constant_offsets(facts_of(program.function, launch))


def refuse_sections(function: Function) -> None:
    """The simulator gives them Ascend's meaning, with its implied barriers, which no other chip shares."""
    by_cores = [launch for launch in find(function, Launch) if "cthread" in launch.options]
    for statement in (*by_cores, *find(function, Section)):
        message = "A VF, a core's section or another bare block of statements is modelled only on Ascend."
        raise Fault("unsupported", message, statement.place)


def suspicions(function: Function) -> list[Fault]:
    """What TileLang may miscompile here."""
    if patterns not in function.analyses:
        found = (patterns.suspicions(launch, facts_of(function, launch)) for launch in find(function, Launch))
        function.analyses[patterns] = [each for launch in found for each in launch]
    return function.analyses[patterns]


def _signature(program: Program, contract: Contract, shape: Shape) -> None:
    function, operands = program.function, contract.operands
    wanted = f"The parameters of {contract.name} are {', '.join(map(str, operands))}, then any scratch tensors."
    if len(function.params) < len(operands) or not all(isinstance(param, Buffer) for param in function.params):
        raise Fault(
            "wrong-signature", f"The kernel has too few tensors, or a scalar parameter. {wanted}", function.place
        )
    known = known_sizes(program.symbols(contract, shape))
    allocations = program.allocations(contract, shape)
    for param, given, operand in zip(
        function.params, allocations, [*operands, *[None] * len(allocations)], strict=False
    ):
        assert isinstance(param, Buffer)
        if operand and (given.sizes, given.dtype) != (operand.sizes(shape), operand.dtype_at(shape)):
            message = f"`{given.name}` is {given.dtype}{list(given.sizes)}, where `{operand.name}` is "
            message += f"{operand.dtype_at(shape)}{list(operand.sizes(shape))}. {wanted}"
            raise Fault("wrong-signature", message, param.place or function.place)
        for axis, stride in enumerate(param.strides):
            low, high = interval(stride, known)
            if low == high != math.prod(given.sizes[axis + 1 :]) and given.sizes[axis] > 1:
                raise Fault("wrong-signature", f"`{given.name}` must be contiguous and row-major.", param.place)
    check_structure(function)
    scratch = (math.prod(each.sizes) * numbers.bits(each.dtype) // 8 for each in allocations[len(operands) :])
    check_scratch(function, known, sum(scratch))


def check_structure(function: Function) -> None:
    _distinct_names(function)
    if not find(function, Launch):
        raise Fault(
            "wrong-signature", "The function launches nothing: it needs a `with T.Kernel(...)`.", function.place
        )
    on_host = {id(each) for each in find(function, Statement)} - {
        id(each) for launch in find(function, Launch) for each in find(launch, Statement)
    }
    if touch := next((touch for touch in touches(function) if id(touch.statement) in on_host), None):
        raise Fault("wrong-signature", f"`{touch.buffer.name}` is used outside any T.Kernel.", touch.statement.place)


def check_scratch(function: Function, known: dict[Var, Interval], given: int) -> None:
    """`given` counts the bytes that it is called with, beside those that it allocates itself."""
    own = (math.prod(sizes_of(each, each.shape, known)) * numbers.bits(each.dtype) // 8 for each in function.buffers)
    if (size := given + sum(own)) > MOST_SCRATCH_BYTES:
        message = (
            f"The kernel takes {size >> 30} GiB of scratch, and at most {MOST_SCRATCH_BYTES >> 30} GiB is checked."
        )
        raise Fault("timeout", message, function.place)


def _distinct_names(function: Function) -> None:
    """TileLang's host code tells tensors apart by name, and a view gives its own name to the tensor that it views."""
    named: dict[str, Buffer] = {}
    for param in (each for each in function.params if isinstance(each, Buffer)):
        if (first := named.setdefault(param.data.name, param)) is not param:
            message = f"`{first.name}` and `{param.name}` both go by the name `{param.data.name}`, so a call would mix "
            message += "up their shapes. A view renames its tensor: give each view a name of its own."
            raise Fault("wrong-signature", message, param.place or function.place)


def check_primitives(function: Function, target: Target) -> None:
    """Holds each operation to its primitive contract."""
    if gap := unknown_construct(function):
        raise gap
    for statement in find(function, Statement):
        for call in (node for node in own_nodes(statement) if isinstance(node, Call)):
            if (primitive := by_operation().get(extern_name(call) or call.op)) is None:
                continue
            if primitive.compiled_only:
                raise Fault(
                    "unsupported", f"{primitive.name} is modelled only where the compiler emits it.", statement.place
                )
            if target.name not in primitive.targets:
                message = f"{primitive.name} does not run on {target.name}. It needs {' or '.join(primitive.targets)}."
                raise Fault("target-limit", message, statement.place)
            for operand in primitive.operands:
                buffer = (
                    getattr(call.args[operand.position], "buffer", None) if operand.position < len(call.args) else None
                )
                if buffer and buffer.scope not in operand.scopes:
                    message = (
                        f"Operand {operand.name} of {primitive.name} is `{buffer.name}`, in {buffer.scope} memory. "
                    )
                    raise Fault(
                        "lowering-error",
                        f"{message}It must be in {' or '.join(operand.scopes)} memory.",
                        statement.place,
                    )
            sizes = {
                name: call.args[at].value for name, at in primitive.sizes.items() if isinstance(call.args[at], Const)
            }
            for rule in primitive.constraints:
                if set(formula.names(rule)) <= set(sizes) and not formula.evaluate(rule, sizes):
                    raise Fault("lowering-error", f"{primitive.name} needs {rule}, and here {sizes}.", statement.place)


def check_limits(function: Function, known: dict[Var, Interval], target: Target) -> None:
    """Shared memory waits for the compiler, which both multiplies tiles by stages and reuses dead ones."""
    for launch in find(function, Launch):
        check_threads(
            math.prod(axis.extent.value for axis in launch.threads if isinstance(axis.extent, Const)), target, launch
        )
        for name, axis, most in zip("xyz", launch.grid, target.grid, strict=False):
            if (blocks := interval(axis.extent, known)[0]) > most:
                message = f"The grid has {int(blocks)} blocks along {name}, and {target.name} allows {most}."
                raise Fault("target-limit", f"{message} Put the long dimension on the first axis.", launch.place)
