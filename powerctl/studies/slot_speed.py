"""How fast the random-access channels are simulated, beside a plain NumPy loop over slots."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fl_core import Uploads
from powerctl.links import AlohaLink, CsmaLink
from powerctl.tables import track, write_csv

_PACKETS = 10


def run(
    out: Path,
    *,
    seed: int = 0,
    users: tuple[int, ...] = (10, 50, 200),
    slots: int = 1_000_000,
    repeats: int = 5,
) -> list[Path]:
    """Time whole rounds of ten packets a user, with the default traffic, in processor time; keep the best."""
    simulators: dict[str, tuple[Callable[[int, int, np.random.Generator], int], int]] = {
        "ALOHA": (partial(_compiled, AlohaLink()), slots),
        "CSMA/CA": (partial(_compiled, CsmaLink()), slots),
        "ALOHA in NumPy": (_numpy_aloha, slots // 100),
    }
    speeds = {(name, count): 0.0 for name in simulators for count in users}
    _compiled(AlohaLink(), 1, 1, np.random.default_rng(seed))  # compiles, so it is not timed
    for name, count in track([*speeds] * repeats, "Timing slots"):
        simulate, least = simulators[name]
        start = time.process_time()
        played = simulate(count, max(least, 1), np.random.default_rng(seed))
        speeds[name, count] = max(speeds[name, count], played / max(time.process_time() - start, 1e-9))

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name in simulators:
        axes.loglog(users, [speeds[name, count] for count in users], marker="o", label=name)
    axes.set(xlabel="Users", ylabel="Simulation speed (slots/s)")
    axes.legend()
    figure.savefig(out / "slot_speed.png", dpi=150)
    rows = [
        {
            "simulator": name,
            "users": count,
            "slots_per_second": speed,
            "times_numpy": speed / speeds["ALOHA in NumPy", count],
        }
        for (name, count), speed in speeds.items()
    ]
    return [write_csv(out / "slot_speed.csv", rows), out / "slot_speed.png"]


def _compiled(link: AlohaLink | CsmaLink, users: int, slots: int, rng: np.random.Generator) -> int:
    channel = link.open(np.full(users, 1 / users), rng)
    uploads = Uploads.of(np.full(users, _PACKETS * link.packet_bits))
    while channel.slots < slots:
        channel.send(uploads)
    return channel.slots


def _numpy_aloha(users: int, slots: int, rng: np.random.Generator) -> int:
    """The same channel as most scripts write it: one step a slot, vectorized over users."""
    link = AlohaLink()
    model, background, backoff, collisions = np.zeros((4, users), dtype=np.int64)
    for _ in range(slots):
        if not model.any():
            model += _PACKETS
        background += rng.random(users) < link.background_probability
        eager = (model + background > 0) & (backoff == 0)
        senders = np.flatnonzero(eager & (rng.random(users) < link.transmit_probability))
        backoff -= backoff > 0
        if len(senders) == 1:
            (model if model[senders[0]] else background)[senders] -= 1
            collisions[senders] = 0
        elif len(senders):
            collisions[senders] += 1
            backoff[senders] = rng.integers(2 ** np.minimum(collisions[senders], 6))
    return slots
