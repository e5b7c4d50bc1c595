"""Reads what Ascend's profiler wrote, and says which pipe limits each operator."""

from tilewright.verifier.msprof.diagnosis import Report, as_text, diagnose

__all__ = ["Report", "as_text", "diagnose"]
