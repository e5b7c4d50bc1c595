"""Existing code, named as FILE.py:function, as a program of allocations, fills, copies, views and launches."""
