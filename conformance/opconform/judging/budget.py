"""How much work one clause may give the CUDA emulation.

It is counted in steps, the accesses and switches of thread, so that the calls that are made do not
depend on the machine. A shape alone does not tell: a kernel may give a row of 3 a block of 1,024.
"""

STEPS = 5 * 10**7
"""About half a second."""
_SHARES = {"many_rows": 6, "wide_rows": 2, "sizes": 4}
_ALWAYS_MADE, _MADE_ONLY_FIRST = 2**12, 2**23
"""The costs of calls."""


class Budget:
    def __init__(self, clause: str) -> None:
        self.steps = STEPS * _SHARES.get(clause, 1)
        self.spent_after: int | None = None
        """Once set it stays, so that the clause makes the same calls when it is repeated."""

    def spend(self, cases: int, steps: int) -> None:
        if self.spent_after is None and steps > self.steps:
            self.spent_after = cases

    def allows(self, cases_before: int, cost: float) -> bool:
        if self.spent_after is not None and cases_before >= self.spent_after:
            return cost <= _ALWAYS_MADE
        return not cases_before or cost <= _MADE_ONLY_FIRST
