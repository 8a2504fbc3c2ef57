"""The ready jobs, indexed so that finding the first that fits does not look at them all."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from dockerlanes.dispatch.jobs import Job, Stage

NOBODY = -1


class _Branch:
    """The jobs that share a stage and their first few claims."""

    __slots__ = ("amount", "children", "heads", "pool")

    def __init__(self, pool: str = "", amount: int = 0) -> None:
        self.pool = pool
        self.amount = amount
        self.children: dict[tuple[str, int], _Branch] = {}
        # Ascending: the best job of each child, and every job with no further claim.
        self.heads: list[int] = []


class ReadyQueue:
    """A tree of claims, commonest pool first, so one full pool rules out a whole branch.

    A job is known by its priority: its index in `jobs`, where the highest goes first.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        shapes = dict.fromkeys((job.stage, job.claims) for job in jobs)
        users = Counter(pool for _, claims in shapes for pool, _ in claims)
        self._roots = {stage: _Branch() for stage, _ in shapes}
        paths = {}
        for stage, claims in shapes:
            path = [self._roots[stage]]
            for claim in sorted(claims, key=lambda claim: -users[claim[0]]):
                children = path[-1].children
                if claim not in children:
                    children[claim] = _Branch(*claim)
                path.append(children[claim])
            paths[stage, claims] = path
        self._paths = [paths[job.stage, job.claims] for job in jobs]

    def add(self, priority: int) -> None:
        displaced = NOBODY
        for branch in reversed(self._paths[priority]):
            heads = branch.heads
            best = heads[-1] if heads else NOBODY
            if displaced != NOBODY:
                del heads[bisect_left(heads, displaced)]
            insort(heads, priority)
            if best > priority:
                return
            displaced = best

    def remove(self, priority: int) -> None:
        successor = NOBODY
        for branch in reversed(self._paths[priority]):
            heads = branch.heads
            if successor != NOBODY:
                insort(heads, successor)
            if heads[-1] != priority:
                del heads[bisect_left(heads, priority)]
                return
            heads.pop()
            successor = heads[-1] if heads else NOBODY

    def first_fit(self, stages: Iterable[Stage | None], free: Mapping[str, int], passed: list[int]) -> int:
        """The best job that fits, or NOBODY. Adds to `passed` the best job of each branch ruled out."""
        best = NOBODY
        for stage in stages:
            if root := self._roots.get(stage):
                best = self._search(root, 1, best, free, passed)
        return best

    def _search(
        self, branch: _Branch, depth: int, best: int, free: Mapping[str, int], passed: list[int]
    ) -> int:
        for priority in reversed(branch.heads):
            if priority <= best:
                break
            path = self._paths[priority]
            if depth == len(path):
                return priority
            child = path[depth]
            if child.amount <= free[child.pool]:
                best = self._search(child, depth + 1, best, free, passed)
            else:
                passed.append(priority)
        return best
