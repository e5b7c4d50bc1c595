"""Makes a contract's peers ready to be timed on a case's inputs."""

from collections.abc import Callable, Iterator, Sized
from functools import cache, partial

import torch

from tilewright.contracts import formula
from tilewright.contracts.model import Contract, Peer
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.device import hardware, turns
from tilewright.verifier.device.harness import Bench


def ready(bench: Bench) -> tuple[dict[str, Callable[[], object]], dict[str, str]]:
    """Those that apply to the shape and run on this machine; and why the others that apply do not."""
    calls, absent = dict[str, Callable[[], object]](), dict[str, str]()
    for peer in _on_the_cpu(bench.contract, calls) if bench.device == "cpu" else bench.contract.peers:
        if peer.name not in calls and formula.evaluate(peer.applies, bench.case.fields()):
            try:
                calls[peer.name] = _warmed(bench, peer)
            except Exception as error:
                if isinstance(error, torch.OutOfMemoryError) and hardware.is_crowded(bench.device):
                    raise
                absent[peer.name] = shortened(f"{type(error).__name__}: {error}", 400)
            turns.give_way()
    return calls, {name: reason for name, reason in absent.items() if name not in calls}


def _on_the_cpu(contract: Contract, running: Sized) -> Iterator[Peer]:
    """Plain PyTorch: a vendor's name would be wrong here, and `torch.compile` spends half a minute on each shape."""
    yield from (eager := [peer for peer in contract.peers if peer.kind == "eager"])
    others = (peer for peer in contract.peers if all(peer.call is not each.call for each in eager))
    yield from (peer.model_copy(update={"name": "PyTorch", "kind": "eager"}) for peer in others)
    if not running:
        yield Peer(name="the contract's reference in PyTorch", kind="eager", call=contract.reference)


def _warmed(bench: Bench, peer: Peer) -> Callable[[], object]:
    if bench.device != "cpu":
        _set_up_compiler()
    function = torch.compile(peer.call, dynamic=False) if peer.kind == "compiled" else peer.call
    tensors = [each.tensor for each in bench.inputs]
    given = bench.contract.call(peer.prepare, bench.case, *tensors) if peer.prepare else tensors
    call = partial(function, *given, **bench.contract.keywords(peer.call, bench.case))
    call()
    hardware.module(bench.device).synchronize()
    return call


@cache
def _set_up_compiler() -> None:
    turns.leave()
    import torch._dynamo as dynamo
    import torch._inductor.compile_fx  # noqa: F401

    # Past this limit PyTorch would quietly run the peer uncompiled, and flatter the kernel.
    dynamo.config.recompile_limit = 256
    # Compiling takes many seconds of the host's, for which nobody should wait.
    dynamo.callback_handler.register_start_callback(lambda *_: turns.leave())
    # Its first call then chooses among configurations by timing them, which others' work would spoil.
    dynamo.callback_handler.register_end_callback(lambda *_: turns.seize())
    turns.enter()
