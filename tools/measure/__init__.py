"""Counts the lines and branches of `refops` that run: in Python, under Numba and in CUDA C."""
