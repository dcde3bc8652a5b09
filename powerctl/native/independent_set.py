"""The heaviest independent set, by branch and reduce. A set of users is the bits of an integer."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from powerctl.backend import Candidate, Limits
from powerctl.searches.greedy import independent_set as greedy
from problems import IndependentSetSchedule

# Without a time limit the search gives up after this many visits to users, 5 to 15 seconds. A count, unlike
# a clock, gives the same answer on every machine.
MAX_VISITS = 2_000_000


def independent_set(problem: IndependentSetSchedule, limits: Limits) -> Candidate:
    """The best set found and a proven bound, which meet unless the search was cut short."""
    # Cliques are grown from the highest bit down, and the bound is tightest from the least connected users.
    users = np.flatnonzero(problem.weights > 0)
    users = users[np.argsort(-problem.adjacency[users].sum(axis=1), kind="stable")]
    packed = np.packbits(problem.adjacency[users][:, users], axis=1, bitorder="little")
    search = _Search([int.from_bytes(row.tobytes(), "little") for row in packed], limits.seconds)
    everyone = (1 << len(users)) - 1
    found = search.best(everyone, problem.weights[users].tolist(), 0.0, everyone)

    candidates = [users[list(_members(found.chosen))].tolist()]
    if search.exhausted:
        candidates.append(greedy(problem, limits))
    return Candidate(max(candidates, key=lambda chosen: problem.weights[chosen].sum()), bound=found.bound)


def _members(users: int) -> Iterator[int]:
    while users:
        lowest = users & -users
        yield lowest.bit_length() - 1
        users ^= lowest


def _outweighs(weight: float, users: int, weights: list[float]) -> bool:
    for user in _members(users):
        weight -= weights[user]
        if weight < 0:
            return False
    return True


class _Found(NamedTuple):
    """A conflict-free set, its weight, and a weight that no such set exceeds."""

    weight: float
    chosen: int
    bound: float


class _Search:
    def __init__(self, rivals: list[int], seconds: float) -> None:
        self.rivals = rivals
        self.visits_left = MAX_VISITS if seconds == math.inf else math.inf
        self.deadline = time.perf_counter() + seconds

    @property
    def exhausted(self) -> bool:
        return self.visits_left < 0 or time.perf_counter() > self.deadline

    def best(self, users: int, weights: list[float], to_beat: float, changed: int) -> _Found:
        """The heaviest set among `users`. Branches that can't exceed `to_beat` are only bounded.

        `changed` holds the users who have lost a rival since they were last reduced.
        """
        weights = weights.copy()
        deferred: list[tuple[int, int]] = []
        banked, weight, chosen, bound = 0.0, 0.0, 0, 0.0
        while True:
            users, gain = self.reduce(users, weights, changed, deferred)
            banked += gain
            target = max(to_beat, weight) - banked
            ceiling = self.cover(users, weights)
            pivot = None
            if not users or ceiling <= target or self.exhausted:
                found = _Found(0.0, 0, ceiling)
            elif len(parts := self.split(users)) > 1:
                found = self.best_of_parts(parts, weights, target)
            else:
                pivot = max(_members(users), key=lambda user: (self.rivals[user] & users).bit_count())
                rest = users & ~self.rivals[pivot] & ~(1 << pivot)
                own = weights[pivot]
                found = self.best(rest, weights, target - own, rest)
                found = _Found(found.weight + own, found.chosen | 1 << pivot, found.bound + own)

            bound = max(bound, banked + min(found.bound, ceiling))
            if banked + found.weight > weight:
                weight, chosen = banked + found.weight, found.chosen
                for user, rivals in reversed(deferred):
                    if not chosen & rivals:
                        chosen |= 1 << user
            if pivot is None:
                return _Found(weight, chosen, bound)
            # The branch without the pivot is the next turn of the loop, which keeps the recursion shallow.
            users, changed = users & ~(1 << pivot), self.rivals[pivot]

    def best_of_parts(self, parts: list[int], weights: list[float], to_beat: float) -> _Found:
        ceilings = [self.cover(part, weights) for part in parts]
        weight, chosen, bound = 0.0, 0, 0.0
        for index, part in enumerate(parts):
            found = self.best(part, weights, to_beat - bound - sum(ceilings[index + 1 :]), 0)
            weight, chosen, bound = weight + found.weight, chosen | found.chosen, bound + found.bound
        return _Found(weight, chosen, bound)

    def reduce(
        self, users: int, weights: list[float], changed: int, deferred: list[tuple[int, int]]
    ) -> tuple[int, float]:
        """Remove the users who need no branching. Return those left, and the weight banked.

        If a user outweighs its rivals together, or they all conflict with each other, some best set holds
        either it or exactly one of them. So its weight is banked and taken off each rival's, and it is
        `deferred`: chosen in the end unless one of them is.
        """
        banked = 0.0
        while changed := changed & users:
            user = changed.bit_length() - 1
            changed ^= 1 << user
            rivals, own = self.rivals[user] & users, weights[user]
            dominated = self.conflicting_with_all(rivals)
            if dominated == rivals or _outweighs(own, rivals, weights):
                banked += own
                deferred.append((user, rivals))
                users ^= 1 << user
                changed |= rivals
                for rival in _members(rivals):
                    weights[rival] -= own
                    changed |= self.rivals[rival]
                    if weights[rival] <= 0:
                        users ^= 1 << rival
            else:
                # Such a rival rules out everyone that this user does, so it has to weigh more to be of use.
                for rival in _members(dominated):
                    if weights[rival] <= own:
                        users ^= 1 << rival
                        changed |= self.rivals[rival]
        return users, banked

    def conflicting_with_all(self, users: int) -> int:
        """Those of `users` who conflict with all the others."""
        common = users
        for user in _members(users):
            common &= self.rivals[user] | 1 << user
            if not common:
                break
        return common

    def cover(self, users: int, weights: list[float]) -> float:
        """A bound: peel off cliques, each at its lightest member's weight. A set meets a clique once."""
        self.visits_left -= users.bit_count()
        left, total = weights.copy(), 0.0
        while users:
            clique, joinable, lightest = [], users, math.inf
            while joinable:
                user = joinable.bit_length() - 1
                clique.append(user)
                joinable &= self.rivals[user]
                if left[user] < lightest:
                    lightest = left[user]
            total += lightest
            for user in clique:
                left[user] -= lightest
                if left[user] <= 0:
                    users ^= 1 << user
        return total

    def split(self, users: int) -> list[int]:
        """The connected parts, smallest first."""
        parts = []
        while users:
            part = frontier = users & -users
            while frontier:
                reached = 0
                for user in _members(frontier):
                    reached |= self.rivals[user]
                frontier = reached & users & ~part
                part |= frontier
            parts.append(part)
            users ^= part
        return sorted(parts, key=int.bit_count)
