"""Borrowed hardware: a folder that checks and times kernels elsewhere, and what its results add to a verdict.

`making` writes the folder, `runner` works in it on the other machine, and `importing` reads what comes back.
"""
