"""Operators for a small model. Each is a wrapper that checks its arguments, allocates and launches."""
