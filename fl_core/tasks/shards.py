"""Ways to deal the training samples out to users."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fl_core.arrays import IntArray
from fl_core.checks import check_between, check_count


@dataclass(frozen=True)
class Dirichlet:
    """Each class is shared out in proportions drawn from a Dirichlet distribution.

    The smaller the `concentration`, the more the users' labels and shard sizes differ.
    """

    concentration: float = 0.5

    def __post_init__(self) -> None:
        check_between("concentration", self.concentration)


Split = Literal["iid", "sorted"] | Dirichlet


def deal(labels: IntArray, users: int, split: Split, rng: np.random.Generator) -> list[IntArray]:
    """Each user's sample indices. Every sample goes to one user, and every user gets at least one."""
    check_count("users", users)
    if users > len(labels):
        raise ValueError(f"{len(labels)} training samples are too few for {users} users")
    order = rng.permutation(len(labels))
    if split == "iid":
        return np.array_split(order, users)
    if split == "sorted":
        return np.array_split(order[np.argsort(labels[order], kind="stable")], users)
    if not isinstance(split, Dirichlet):
        raise ValueError(f"split must be 'iid', 'sorted' or a Dirichlet, not {split!r}")
    owner = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        owner[members] = rng.choice(users, len(members), p=rng.dirichlet(np.full(users, split.concentration)))
    owner[order[:users]] = np.arange(users)
    return np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner))[:-1])
