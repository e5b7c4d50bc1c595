"""Which contract gives another's gradients, and how the two are wired together."""

from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract, Part

GRADIENT = "grad_"


class Backward(Part):
    """Names here are the forward contract's operands, or `grad_<output>` for the gradient that reaches an output."""

    contract: str
    inputs: tuple[str, ...]
    """What the backward contract is given, in its own order."""
    gradients: dict[str, tuple[str, ...]]
    """By forward input, the terms of its gradient. These may also name the backward contract's outputs."""


CATALOGUE = {
    "attention_fwd": Backward(
        contract="attention_bwd",
        inputs=("q", "k", "v", "o", "lse", "grad_o"),
        gradients={"q": ("dq",), "k": ("dk",), "v": ("dv",)},
    ),
    "rms_norm": Backward(
        contract="rms_norm_bwd", inputs=("grad_y", "x", "weight"), gradients={"x": ("dx",), "weight": ("dweight",)}
    ),
    "add_rms_norm": Backward(
        contract="rms_norm_bwd",
        inputs=("grad_y", "residual_out", "weight"),
        gradients={"x": ("dx", "grad_residual_out"), "residual": ("dx", "grad_residual_out"), "weight": ("dweight",)},
    ),
}


def declared_backward(forward: Contract) -> Backward | None:
    """An edited contract has none, whatever it is called: its maths may differ."""
    return CATALOGUE.get(forward.name) if forward.origin == "catalogue" else None


def link(forward: Contract, backward: Contract) -> Backward:
    """The catalogue's wiring, or else the one that the names spell, as `contracts new --backward` gives them."""
    declared = declared_backward(forward)
    if declared and (backward.name, backward.origin) == (declared.contract, "catalogue"):
        return declared
    problem = f"{backward.name} cannot be the backward pass of {forward.name}"
    if any(each.in_place for each in (*forward.inputs, *backward.inputs)):
        raise UsageError(f"{problem}: autograd takes no operator that changes an input in place.")
    offered = {each.name: each for each in forward.operands} | {GRADIENT + each.name: each for each in forward.outputs}
    wanted = {GRADIENT + each.name: each for each in forward.inputs}
    for operands, known in ((backward.inputs, offered), (backward.outputs, wanted)):
        for each in operands:
            if each.name not in known or _squeezed(each.shape) != _squeezed(known[each.name].shape):
                choices = ", ".join(f"{name}[{', '.join(operand.shape)}]" for name, operand in known.items())
                raise UsageError(f"{problem}: it has {each}, where one of these is expected: {choices}.")
    if not any(GRADIENT + each.name in {given.name for given in backward.inputs} for each in forward.outputs):
        raise UsageError(f"{problem}: it takes no gradient, such as {GRADIENT}{forward.outputs[0].name}.")
    if {each.name for each in backward.attributes} - {each.name for each in forward.attributes}:
        raise UsageError(f"{problem}: it has attributes that {forward.name} lacks. Derive both with the same ones.")
    return Backward(
        contract=backward.name,
        inputs=tuple(each.name for each in backward.inputs),
        gradients={wanted[each.name].name: (each.name,) for each in backward.outputs},
    )


def _squeezed(shape: tuple[str, ...]) -> list[str]:
    return [size.replace(" ", "") for size in shape]
