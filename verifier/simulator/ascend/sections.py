"""Runs the sections of a block: a VF with threads and registers of its own, or one Vector core's part."""

import math

import numpy as np

from tilewright.verifier.ir.nodes import Function, Launch, Section
from tilewright.verifier.simulator.ascend.names import VECTOR_CORE
from tilewright.verifier.simulator.facts import Facts
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.launches import _furnish as furnish
from tilewright.verifier.simulator.state import Batch
from tilewright.verifier.simulator.statements import CONTROL, Steps, execute


def facts_of_section(function: Function, launch: Launch, section: Section) -> Facts:
    """To the analyses of threads, a VF is a launch of its own."""
    if section not in function.analyses:
        alone = Launch(section.place, launch.grid, section.threads, section.buffers, launch.options, section.body)
        function.analyses[section] = Facts(function, alone)
    return function.analyses[section]


def _section(frame: Frame, section: Section) -> Steps:
    return _on_core(frame, section) if section.kind == VECTOR_CORE else _in_function(frame, section)


def _on_core(frame: Frame, section: Section) -> Steps:
    frame.batch.core = section.core + 1
    yield from execute(frame, section.body)
    frame.batch.core = 0


def _in_function(frame: Frame, section: Section) -> Steps:
    outer = frame.batch
    assert outer.launch
    facts = facts_of_section(frame.run.function, outer.launch, section)
    if section not in outer.sync:
        outer.sync[section] = _with_threads(frame, facts)
    batch = outer.sync[section]
    for buffer in section.buffers:
        storage = batch.env[buffer.data].storage
        storage.state = storage.plane(np.uint8)
    inner = Frame(batch, facts)
    inner.env, inner.mask, inner.poison = frame.env | batch.env, frame.mask, frame.poison
    # The scheduler orders a VF against whatever comes before it and after it on its core.
    batch.statement, batch.barrier = outer.statement, outer.statement + 1
    batch.core, batch.cube_statement, batch.sync = outer.core, outer.cube_statement, {}
    yield from execute(inner, section.body)
    outer.statement, outer.barrier = batch.statement, batch.statement + 1


def _with_threads(frame: Frame, facts: Facts) -> Batch:
    """The same blocks, as the VF's threads see them."""
    outer, launch = frame.batch, facts.launch
    assert launch
    threads = math.prod(frame.number(axis.extent) for axis in launch.threads)
    batch = Batch(frame.run, launch, outer.ids.ravel(), outer.grid, threads)
    batch.global_shadows, batch.shadows, batch.cluster = outer.global_shadows, outer.shadows, []
    furnish(frame, batch, launch, facts)
    return batch


CONTROL[Section] = _section
