"""`T.simd`: operations on a Vector core's registers of 256 bytes, after CANN's reference. Importing fills the table."""

from tilewright.verifier.simulator.ascend.simd import arithmetic, conversions, lanes, memory, predicates

__all__ = ["arithmetic", "conversions", "lanes", "memory", "predicates"]
