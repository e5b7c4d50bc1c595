"""Contracts whose reference is a trusted kernel.

The kernel is traced in the sandbox. `widening` rewrites its IR to compute in float64, with `noise` wherever a right
port may round in another way, and `reference` runs that on the simulator. `discovery` writes what `contract` reads.
"""
