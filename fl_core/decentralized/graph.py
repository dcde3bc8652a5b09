"""The workers' graph: connected, and split into heads and tails."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from fl_core.arrays import FloatArray

Edges = tuple[tuple[int, int], ...]


def as_edges(graph: Iterable[Iterable[int]]) -> Edges:
    """Each link once, with its lower end first."""
    edges = set()
    for pair in graph:
        try:
            low, high = sorted(map(operator.index, pair))
        except (TypeError, ValueError):
            raise ValueError(f"graph must list pairs of worker indices, but holds {pair!r}") from None
        if low < 0 or low == high:
            raise ValueError(f"graph must link two different workers, counted from 0, not {low} and {high}")
        edges.add((low, high))
    return tuple(sorted(edges))


@dataclass(frozen=True, eq=False)
class Graph:
    """A symmetric 0/1 matrix of links, each of which joins a head to a tail."""

    links: sparse.csr_array
    is_head: NDArray[np.bool_]

    @classmethod
    def of(cls, edges: Edges, workers: int) -> Self:
        """The graph on these edges, if it is connected and bipartite. Worker 0 is a head."""
        last = max((high for _, high in edges), default=0)
        if last >= workers:
            raise ValueError(f"graph names worker {last}, but the shards are numbered 0 to {workers - 1}")
        low, high = np.array(edges, dtype=int).reshape(-1, 2).T
        one_way = sparse.csr_array((np.ones(len(edges)), (low, high)), shape=(workers, workers))
        hops = csgraph.dijkstra(one_way, directed=False, indices=0, unweighted=True)
        if np.isinf(hops).any():
            raise ValueError(
                f"graph is disconnected: no path joins workers 0 and {hops.argmax()}, "
                "so they can't agree on a model"
            )
        is_head = hops % 2 == 0
        clashes = np.flatnonzero(is_head[low] == is_head[high])
        if clashes.size:
            raise ValueError(
                f"graph is not bipartite: the link {edges[clashes[0]]} closes a cycle of odd length, "
                "so the workers can't be split into heads and tails"
            )
        return cls(one_way + one_way.T, is_head)

    @property
    def degrees(self) -> FloatArray:
        return np.asarray(np.diff(self.links.indptr), dtype=float)

    def shuffled(self, rng: np.random.Generator) -> "Graph":
        """The same shape, with the workers in random places on it."""
        order = rng.permutation(len(self.is_head))
        return Graph(self.links[order][:, order], self.is_head[order])


def reach(links: sparse.csr_array, positions: FloatArray) -> FloatArray:
    """Metres from each worker to the farthest one that it is linked to: one broadcast serves them all."""
    senders, receivers = links.nonzero()
    farthest = np.zeros(len(positions))
    np.maximum.at(farthest, senders, np.linalg.norm(positions[senders] - positions[receivers], axis=1))
    return farthest
