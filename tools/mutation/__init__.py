"""Mechanical mutation of refops: would the suite notice one small change to our own sources?

**Mutants.** tree-sitter parses the front, the scalar kernels and the CUDA sources, and each change
in `mutants.py` is made wherever it fits, one at a time and with no sampling. A Python mutant lives
in a forked process and a CUDA mutant in a temporary folder, so the checkout is only read. The JIT
kernels and their compiled checks, the CUDA launch code and the emulation itself are not mutated.

**Calls.** The calls of the suite's default run on seed 0 are drawn once, and the unchanged code
must pass them. A mutant gets those that can reach the definition that it changes, with guard bands
and guard pages, until one fails. The calls that caught it or its neighbours before come first. CUDA
runs in the emulation. The front runs as a library port on its default back end, and gets every call
of the library clauses but only the first small calls of each kernel clause. All mutants get the
ops' core dtypes. One that survives those and the unit tests gets the other dtypes too, if it is not
listed or `--every-dtype` is given. Fewer calls can only leave more survivors.

**Fates.** Each mutant has one:

- `killed`: a clause fails it, by a wrong result, an exception, a crash or a hang. A hang is a call
  that takes a second of CPU time more than 50 times what it took unchanged.
- `declined`: it turns down a dtype, which the suite reports as unsupported and not as passed.
- `unit_tested`: the clauses pass it and refops's own tests fail it. Those cover what the contract
  leaves open, such as the choice of back end or a non-contiguous array, and what the small emulated
  device hides: reads past scratch memory, hundreds of blocks, and more than 2³¹ elements.
- `trapped`: it indexes past a CUDA thread's own array, and UBSan's bounds check stops it before any
  clause fails. The sanitizer run has that check, and the default run does not.
- `not_built`: it does not compile or import.
- `equivalent`: it survives, and `survivors.toml` says why it still conforms.
- `unexplained`: it survives and is not listed.

The exit code is 1 for an unexplained survivor, or for a listed one that does not survive. Fates are
kept in reports/mutation/ as they are found, and stand until the sources, the suite, the tests or
this tool change. reports/mutation.json is written when every file was asked for.
"""
