"""Stands in for what host code expects of a device and of TileLang's runtime, for `sim` and for wrappers alike."""
