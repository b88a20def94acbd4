"""Runs CUDA source on the CPU, and stops at what a GPU would or might get wrong.

g++ preprocesses a .cu file against `include/`, `rewrite` turns CUDA's syntax into C++, and the
result is linked to `runtime/`, which runs each thread as a fiber and checks its loads and stores.
"""
