"""Runs our job functions, and the untrusted code that they load, in confined children of a warm fork server."""

from tilewright.contracts.imports import readable_sources
from tilewright.verifier.sandbox.client import Running, cores, protections, restart, share_cores, start, submit, workers
from tilewright.verifier.sandbox.model import Grant, Job, Protection, Result, SandboxError

__all__ = [
    "Grant",
    "Job",
    "Protection",
    "Result",
    "Running",
    "SandboxError",
    "cores",
    "protections",
    "readable_sources",
    "restart",
    "share_cores",
    "start",
    "submit",
    "workers",
]
