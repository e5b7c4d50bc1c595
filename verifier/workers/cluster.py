"""Workers on a Ray cluster. Verdicts take CPUs, and each of their visits to a device takes one GPU to itself."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from statistics import mode
from typing import Any, Self
from urllib.parse import urlsplit

import ray
from ray import exceptions

from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import Target
from tilewright.verifier import sandbox
from tilewright.verifier.devices import Borrowed, Device, borrowing, local_devices
from tilewright.verifier.installation import installation, verifier_version
from tilewright.verifier.workers.base import GaveUp, Pool, Value, WorkerLost, persisting
from tilewright.verifier.workers.parcel import Parcel, pack, unpack, with_imported_results

# One simulates while the other compiles.
_CPUS_EACH = 2
_CONNECT_SECONDS, _POLL_SECONDS = 5, 1
# Ray's name for the resource, by PyTorch's for the device.
_RESOURCES = {"cuda": "GPU", "npu": "NPU"}
_LOST = (
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
    exceptions.OutOfMemoryError,
    exceptions.ObjectLostError,
    exceptions.TaskUnschedulableError,
)


@dataclass(frozen=True)
class _Node:
    id: str
    resources: dict[str, float]
    devices: list[Device]
    processor: str
    installation: str
    verifier: str

    @property
    def cpus(self) -> int:
        return int(self.resources.get("CPU", 0))


@dataclass(frozen=True)
class _Layout:
    """The nodes that were there at the start. Of several models for one target, the commonest does all the timing."""

    nodes: tuple[_Node, ...]

    @property
    def cpus_each(self) -> int:
        return min(_CPUS_EACH, max(node.cpus for node in self.nodes))

    def simulating(self, target: Target | None = None) -> list[_Node]:
        """Code for the processor is compiled for the very one that compiles it."""
        nodes = [node for node in self.nodes if node.cpus >= self.cpus_each]
        usual = mode(sorted(node.processor for node in nodes))
        return [node for node in nodes if not target or target.torch_device != "cpu" or node.processor == usual]

    def device_for(self, target: Target) -> str | None:
        if target.torch_device == "cpu":
            return self.simulating(target)[0].processor
        names = sorted(each.name for node in self.nodes for each in node.devices if each.target == target.name)
        return mode(names) if names else None

    def borrowed(self, closed: threading.Event) -> Borrowed:
        devices = sorted({each for node in self.nodes for each in node.devices}, key=str)
        return Borrowed(devices, self.device_for, partial(self._on_device, closed))

    def _on_device(self, closed: threading.Event, job: sandbox.Job, target: Target) -> sandbox.Result:
        if target.torch_device == "cpu":
            nodes, here = self.simulating(target), ray.get_runtime_context().get_node_id()
            nodes = [node for node in nodes if node.id == here] or nodes[:1]
            needs = {"num_cpus": nodes[0].cpus}
        else:
            device = Device(name=str(self.device_for(target)), target=target.name)
            nodes = [node for node in self.nodes if device in node.devices]
            needs = _one_of(_RESOURCES.get(str(target.torch_device), "GPU"))
        parcel = pack(partial(_in_sandbox, job), with_files=True, named=job.readable)
        return persisting(lambda: unpack(_result(Parcel.perform, [parcel], nodes, closed, **needs)))


class Cluster(Pool):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address, self._calls, self._quiet = address, 0, threading.Condition()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(_connected(self._address))
            self._layout = layout = _census(self._address)
            self.size = sum(node.cpus // layout.cpus_each for node in layout.simulating())
            stack.enter_context(borrowing(layout.borrowed(self.closed)))
            self._held = stack.pop_all()
        return super().__enter__()

    def attempt(self, work: partial[Value]) -> Value:
        layout, target = self._layout, next((each for each in work.args if isinstance(each, Target)), None)
        arguments, nodes = [pack(with_imported_results(work), with_files=True), layout], layout.simulating(target)
        with self._quiet:
            if self.closed.is_set():
                raise CancelledError
            self._calls += 1
        try:
            return unpack(_result(_with_devices, arguments, nodes, self.closed, num_cpus=layout.cpus_each))
        finally:
            with self._quiet:
                self._calls -= 1
                self._quiet.notify()

    def close(self) -> None:
        """Ray must not be shut down under a thread that waits for it."""
        with self._held, self._quiet:
            self._quiet.wait_for(lambda: not self._calls)

    def installations(self) -> list[str]:
        return sorted({node.installation for node in self._layout.nodes})


@contextmanager
def _connected(address: str) -> Iterator[None]:
    advice = "Give the HOST:PORT that `ray start --head` printed, or `auto` on one of the cluster's machines."
    try:
        if address != "auto":
            # Ray would go on trying for minutes, and for some words start a cluster of its own.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("that is no address")
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ImportError, exceptions.RayError) as error:
        raise UsageError(f"Cannot reach a Ray cluster at {address!r}: {_last_line(error)}. {advice}") from None
    try:
        # Ray reports a dead worker on standard output, which is for results.
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ray.shutdown()


def _census(address: str) -> _Layout:
    useful = ("CPU", *_RESOURCES.values())
    asked = [
        (each["NodeManagerHostname"], _submit(_describe, [each["NodeID"], each["Resources"]], [each["NodeID"]], 0))
        for each in ray.nodes()
        if each["Alive"] and any(each["Resources"].get(name, 0) >= 1 for name in useful)
    ]
    nodes, advice = [], "Install the same Tilewright and TileLang on every node."
    for host, answer in asked:
        try:
            nodes.append(node := ray.get(answer))
        except _LOST:
            continue
        except exceptions.RayError as error:
            raise UsageError(f"The node {host} cannot run Tilewright: {_last_line(error)}. {advice}") from None
        if node.verifier != verifier_version():
            raise UsageError(f"The node {host} has {node.verifier}, and this one {verifier_version()}. {advice}")
    if not any(node.cpus for node in nodes):
        raise UsageError(f"The Ray cluster at {address} has no node with a CPU. Start one with `ray start --address`.")
    return _Layout(tuple(nodes))


def _one_of(resource: str) -> dict[str, Any]:
    return {"num_cpus": 0} | ({"num_gpus": 1} if resource == "GPU" else {"resources": {resource: 1}})


def _submit(function: Any, arguments: Sequence[Any], nodes: Sequence[str], num_cpus: int, **needs: Any) -> Any:
    """Ray's own retries are off, since for want of memory it would retry for ever. Workers are reused, on GPUs too."""
    where = {"ray.io/node-id": f"in({','.join(nodes)})"}
    task = ray.remote(max_retries=0, max_calls=0, label_selector=where, num_cpus=num_cpus, **needs)(function)
    return task.remote(*arguments)


def _result(
    function: Any, arguments: Sequence[Any], nodes: Sequence[_Node], closed: threading.Event, **needs: Any
) -> bytes:
    wanted = {node.id for node in nodes}
    answer = _submit(function, arguments, sorted(wanted), **needs)
    while not closed.is_set():
        try:
            with suppress(exceptions.GetTimeoutError):
                return ray.get(answer, timeout=_POLL_SECONDS)
        except _LOST as error:
            raise WorkerLost(type(error).__name__) from None
        # Ray would wait for such a node for ever.
        if wanted.isdisjoint(each["NodeID"] for each in ray.nodes() if each["Alive"]):
            ray.cancel(answer)
            raise GaveUp("Every node that could do this has left the cluster. Add one, and run this again.")
    ray.cancel(answer, force=True)
    raise CancelledError


def _last_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")


# What runs on the nodes.


def _describe(id: str, resources: dict[str, float]) -> _Node:
    from tilewright.verifier.device import hardware  # It imports PyTorch.

    devices = local_devices() if any(resources.get(name, 0) >= 1 for name in _RESOURCES.values()) else []
    return _Node(id, resources, devices, hardware.name("cpu"), installation(), verifier_version())


def _with_devices(parcel: Parcel, layout: _Layout) -> bytes:
    _warm_sandbox(_given())
    sandbox.share_cores(max(sandbox.cores() // layout.cpus_each, 1))
    with borrowing(layout.borrowed(threading.Event())):
        return parcel.perform()


def _in_sandbox(job: sandbox.Job) -> sandbox.Result:
    _warm_sandbox(_given())
    return sandbox.submit(job).result()


@lru_cache(maxsize=1)
def _warm_sandbox(devices: str) -> None:
    """A sandbox sees the GPU that its worker had when it started, so it serves only while that stays the same."""
    sandbox.restart()


def _given() -> str:
    return repr(ray.get_runtime_context().get_accelerator_ids())
