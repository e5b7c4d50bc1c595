"""Runs in the sandbox, beside the candidate's code, so nothing that it reports is trusted.

It is imported anew for each shape, and so stays clear of pydantic and of the simulator.
"""
