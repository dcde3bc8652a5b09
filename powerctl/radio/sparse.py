"""Very large networks: only the links within reach are kept, and a mean stands for all the others.

Tables are SciPy CSR arrays, user × AP. Nothing of the size users × users or users × APs is ever dense.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.integrate import quad
from scipy.sparse import csr_array, hstack, vstack
from scipy.spatial import KDTree

from powerctl.compiled import kernel
from powerctl.radio.arrays import Floats, Indices, Mask, blocks
from powerctl.radio.deployment import Area
from powerctl.radio.limits import MAX_SPARSE_LINKS
from powerctl.radio.maximum_ratio import audible
from powerctl.radio.scene import net_of_pilots
from powerctl.radio.settings import RadioSettings
from problems import Factored, Uplink
from problems.checks import read_only

FAR_FIELDS = ("full", "mean", "none")
_BLOCK_LINKS = 2**18


def sparse_drop(
    radio: RadioSettings, area: Area, reach: float, far_field: str, seeds: np.random.SeedSequence
) -> Uplink:
    if radio.receiver != "mr" or radio.angular_spread_deg is not None:
        raise ValueError(
            "reach needs receiver='mr' and no angular_spread_deg: the others have no sparse form"
        )
    if far_field not in FAR_FIELDS:
        raise ValueError(f"unknown far_field {far_field!r}. Choose from: {', '.join(FAR_FIELDS)}")
    radio.user_powers((area.aps, area.users))
    check_links(area, reach, radio.pilots)
    links = draw_links(area, reach, np.random.default_rng(seeds))
    return sparse_uplink(radio, links, far_gain(area, reach), far_field)


def check_links(area: Area, reach: float, pilots: int) -> None:
    """Refuse a drop by the size that it is expected to have."""

    def covered(radius: float) -> float:
        return min(math.pi * min(radius / area.side, 1) ** 2, 1)

    for count, what in (
        (area.users * area.aps * covered(reach), "links"),
        (area.users**2 / pilots * covered(2 * reach), "pairs of users on one pilot"),
    ):
        if count > MAX_SPARSE_LINKS:
            raise ValueError(
                f"a reach of {reach:g} m would keep about {count:,.0f} {what}, and the limit is "
                f"{MAX_SPARSE_LINKS:,}: shorten the reach, or raise side, which is {area.side:g} m"
            )


def draw_links(area: Area, reach: float, random: np.random.Generator) -> Any:
    """The linear gains of the links that are at most `reach` metres long on the ground."""
    users, aps = (positions[0] for positions in area.place(1, random))
    tree = KDTree(aps, boxsize=area.side)
    each = max(area.aps * min(math.pi * min(reach / area.side, 1) ** 2, 1), 1)
    # Users who are near each other share their search, so they are taken in strips.
    order = np.argsort(users[:, 0], kind="stable")
    parts = []
    for block in blocks(area.users, int(_BLOCK_LINKS / each)):
        near = KDTree(users[order[block]], boxsize=area.side)
        found = near.sparse_distance_matrix(tree, reach, output_type="ndarray")
        ends = found["i"].astype(np.int32), found["j"].astype(np.int32)
        parts.append(
            csr_array((area.propagation.path_gain_db(found["v"] ** 2), ends), shape=(near.n, area.aps))
        )
    links = vstack(parts, format="csr")
    del parts
    links = links[np.argsort(order)]
    links.sort_indices()
    lonely = np.flatnonzero(np.diff(links.indptr) == 0)
    if len(lonely):
        raise ValueError(
            f"no AP serves user {lonely[0]}, as none is within the reach of {reach:g} m "
            f"({len(lonely):,} of {area.users:,} users have none): raise reach or aps, or lower side"
        )
    links.data += random.normal(0, area.propagation.shadowing_db, links.nnz)
    links.data *= math.log(10) / 10
    np.exp(links.data, out=links.data)
    return links


def far_gain(area: Area, reach: float) -> float:
    """The mean of an AP's summed gains to the users beyond `reach`, over placements and shadowing."""
    half, propagation = area.side / 2, area.propagation

    def ring(log_radius: float) -> float:
        radius = math.exp(log_radius)
        # Past half the side, only four arcs of the circle lie in the square.
        angle = 2 * math.pi - 8 * math.acos(min(half / radius, 1))
        return angle * radius**2 * math.pow(10, propagation.path_gain_db(np.array([radius**2]))[0] / 10)

    edges = np.log(np.maximum([0, half, half * math.sqrt(2)], reach))
    total = sum(quad(ring, edges[part], edges[part + 1], epsabs=0)[0] for part in range(2))
    shadowing = math.exp((propagation.shadowing_db * math.log(10) / 10) ** 2 / 2)
    return float(area.users / area.side**2 * shadowing * total)


def sparse_uplink(
    radio: RadioSettings, links: Any, far: float, far_field: str, pilot_index: Indices | None = None
) -> Uplink:
    """Maximum-ratio combining on the kept links. `far` is `far_gain`'s value."""
    users, aps = links.shape
    max_power, pilot_power = radio.user_powers((aps, users))
    by_ap = links.T.tocsr()
    strongest = _strongest(links.indptr, links.data)
    if pilot_index is None:
        pilot_index = _assign(by_ap.indptr, by_ap.indices, by_ap.data, links.indices[strongest], radio.pilots)
    lengths = np.diff(links.indptr)
    # A slot is one pilot at one AP. Only the users who share a slot contaminate each other.
    slots, slot_count = _slots(links.indices, np.repeat(pilot_index, lengths), aps, min(radio.pilots, users))
    amplitude = np.repeat(np.sqrt(radio.pilots * pilot_power), lengths)
    heard = links.data * amplitude
    received = np.bincount(slots, heard * amplitude, slot_count) + (far * pilot_power.mean() + radio.noise)
    del amplitude
    combiner = heard / received[slots]
    combiner *= radio.antennas
    if radio.clusters:
        combiner *= _clusters(links.data, slots, slot_count, strongest)

    def table(values: Floats, columns: Any, width: int) -> Any:
        matrix = csr_array((values, columns.copy(), links.indptr.copy()), shape=(users, width))
        matrix.eliminate_zeros()
        return matrix.copy() if matrix.nnz < len(values) else matrix

    combining = table(combiner * heard, links.indices, aps)
    direct = table(combiner, slots, slot_count) @ table(heard, slots, slot_count).T.tocsr()
    del combiner, heard, slots
    direct.data *= direct.data
    direct.data[direct.indices == np.repeat(np.arange(users, dtype=np.int32), np.diff(direct.indptr))] = 0
    direct.eliminate_zeros()
    norm = combining.sum(axis=1)
    if far_field == "mean":
        # One more AP, which hears the mean power, and is in everyone's cluster.
        combining = hstack([combining, csr_array(norm[:, None])], format="csr")
        by_ap = vstack([by_ap, csr_array(np.full((1, users), far / users))], format="csr")
    floor = radio.noise + (far * max_power.mean() if far_field == "full" else 0)
    bandwidth, pilots = net_of_pilots(radio, pilot_power)
    noise = audible(floor * norm, radio.noise)
    for matrix in (combining, by_ap, direct):
        # Sorted and read-only, a matrix is taken over without a copy.
        matrix.sort_indices()
        for part in (matrix.data, matrix.indices, matrix.indptr):
            read_only(part)
    return Uplink(norm**2, Factored(combining, by_ap, direct), noise, bandwidth, max_power, pilots)


def _slots(ap: Any, pilot: Indices, aps: int, pilots: int) -> tuple[Any, int]:
    pilot += ap.astype(np.int64) * pilots
    if aps * pilots <= len(ap):
        return pilot.astype(np.int32), aps * pilots
    in_use, slots = np.unique(pilot, return_inverse=True)
    return slots.astype(np.int32), len(in_use)


def _clusters(gains: Floats, slots: Any, slot_count: int, strongest: Indices) -> Mask:
    loudest = np.zeros(slot_count)
    np.maximum.at(loudest, slots, gains)
    serving: Mask = gains == loudest[slots]
    serving[strongest] = True
    return serving


@kernel
def _strongest(starts: Indices, gains: Floats) -> Indices:
    """The place of each user's strongest link."""
    places = np.empty(len(starts) - 1, dtype=np.int64)
    for user in range(len(places)):
        places[user] = starts[user] + gains[starts[user] : starts[user + 1]].argmax()
    return places


@kernel
def _assign(starts: Indices, users: Indices, gains: Floats, strongest: Indices, pilots: int) -> Indices:
    """`quietest_pilots` on the kept links, which are given by AP."""
    assigned = np.arange(len(strongest))
    for user in range(pilots, len(assigned)):
        heard = np.zeros(pilots)
        for link in range(starts[strongest[user]], starts[strongest[user] + 1]):
            if users[link] < user:
                heard[assigned[users[link]]] += gains[link]
        # Several pilots may be unheard. Starting each search elsewhere keeps all equally popular.
        best = user % pilots
        for shift in range(1, pilots):
            if heard[(user + shift) % pilots] < heard[best]:
                best = (user + shift) % pilots
        assigned[user] = best
    return assigned
