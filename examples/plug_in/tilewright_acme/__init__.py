"""Imaginary chips. This file is not run when Tilewright lists its targets."""
