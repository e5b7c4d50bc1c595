"""A package of operators as a team might keep it. It knows nothing of Tilewright."""

from .ops import rms_norm

__all__ = ["rms_norm"]
