"""The ready jobs, indexed so that finding the first that fits does not look at them all."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from dockerlanes.model.jobs import Job, Stage

NO_JOB = -1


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

    def __init__(self, jobs: Sequence[Job], groups: Mapping[str, str] = {}) -> None:
        """A job in one of `groups` fits only while there is room in a pool of that name."""
        keys = [
            (job.stage, (*job.claims, (groups[job.name], 1)) if job.name in groups else job.claims)
            for job in jobs
        ]
        shapes = dict.fromkeys(keys)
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
        self._paths = [paths[key] for key in keys]

    def add(self, priority: int) -> None:
        displaced = NO_JOB
        for branch in reversed(self._paths[priority]):
            heads = branch.heads
            best = heads[-1] if heads else NO_JOB
            if displaced != NO_JOB:
                del heads[bisect_left(heads, displaced)]
            insort(heads, priority)
            if best > priority:
                return
            displaced = best

    def remove(self, priority: int) -> None:
        successor = NO_JOB
        for branch in reversed(self._paths[priority]):
            heads = branch.heads
            if successor != NO_JOB:
                insort(heads, successor)
            if heads[-1] != priority:
                del heads[bisect_left(heads, priority)]
                return
            heads.pop()
            successor = heads[-1] if heads else NO_JOB

    def first_fit(self, stages: Iterable[Stage | None], free: Mapping[str, int], skipped: list[int]) -> int:
        """Return the best job that fits, or NO_JOB. Add to `skipped` the best job of each branch ruled out."""
        best = NO_JOB
        for stage in stages:
            if root := self._roots.get(stage):
                best = self._search(root, 1, best, free, skipped)
        return best

    def _search(
        self, branch: _Branch, depth: int, best: int, free: Mapping[str, int], skipped: list[int]
    ) -> int:
        for priority in reversed(branch.heads):
            if priority <= best:
                break
            path = self._paths[priority]
            if depth == len(path):
                return priority
            child = path[depth]
            if child.amount <= free[child.pool]:
                best = self._search(child, depth + 1, best, free, skipped)
            else:
                skipped.append(priority)
        return best
