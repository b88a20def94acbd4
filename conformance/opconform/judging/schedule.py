"""Shares a run's clauses among jobs, and puts their verdicts back in order.

A job takes a whole op, so that its port sees that op's calls in the order of a serial run and a JIT
compiles it once. Only when no op is left does an idle job take part of another's.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from opconform.judging.runner import hung_reason
from opconform.judging.selection import Item
from opconform.judging.verdicts import Result


class Schedule:
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.running: dict[Hashable, int] = {}
        """Each busy job's index into `items`."""
        by_op = groupby(range(len(items)), lambda index: items[index][0].op)
        self._ops = deque(list(indices) for _, indices in by_op)
        self._queues: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._results: dict[int, Result] = {}
        self._told = 0
        self._failed: set[str] = set()
        self._hung: defaultdict[str, set[str]] = defaultdict(set)

    @property
    def done(self) -> bool:
        return self._told == len(self.items)

    def assign(self, job: Hashable) -> int | None:
        """The idle job's next item, if there is one for it now."""
        if not self._queues[job]:
            self._queues[job] = self._ops.popleft() if self._ops else self._steal()
        queue = self._queues[job]
        if not queue or (self._large(queue[0]) and any(map(self._large, self.running.values()))):
            return None
        self.running[job] = queue.pop(0)
        return self.running[job]

    def finish(self, job: Hashable, result: Result) -> Iterator[Result]:
        """Gives the verdicts whose turn has come."""
        self._results[self.running.pop(job)] = result
        if result.kind:
            self._failed.add(result.op)
        while self._told in self._results:
            result, name = self._results.pop(self._told), self.items[self._told][0].name
            self._told += 1
            # No one job need have seen all of an op's hangs.
            if reason := hung_reason(self._hung[result.op]):
                blank = Result(result.op, result.clause, result.dtypes, "not_run")
                result = replace(blank, cause="hung", reason=reason, limits=result.limits)
            elif result.kind == "hang":
                self._hung[result.op].add(name)
            yield result

    def _large(self, index: int) -> bool:
        return self.items[index][0].tier == "large"

    def _movable(self, queue: Sequence[int]) -> list[int]:
        """The clause on state meets all of an op's dtypes in one process, as a cache that ignores
        the dtype shows only there. An op that has failed is left to those who know of it."""
        clauses = ((index, self.items[index][0]) for index in queue)
        return [i for i, c in clauses if c.repeats == 1 and c.op.name not in self._failed]

    def _steal(self) -> list[int]:
        """The later half of the longest queue, in whole dtype combinations if it has several."""
        queue = max(self._queues.values(), key=lambda each: len(self._movable(each)))
        movable = self._movable(queue)
        parts = [list(part) for _, part in groupby(movable, lambda index: self.items[index][1])]
        parts = parts if len(parts) > 1 else [[index] for index in movable]
        stolen = [index for part in parts[len(parts) // 2 :] for index in part]
        queue[:] = sorted({*queue} - {*stolen})
        return stolen
