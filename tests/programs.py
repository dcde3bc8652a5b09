"""The six usual kinds of program, on harsh networks."""

import numpy as np

import powerctl as pc
from tests.networks import harsh_uplink

KINDS = ("energy", "fairness", "rounds", "batteries", "frequency", "floors")


def programs(uplink, rng, decades=3):
    """Their data spread over `decades` either way. Many with a deadline or a floor are infeasible."""
    users = uplink.users

    def spread(size=None):
        return 10 ** rng.uniform(-decades, decades, size)

    powers, rounds, frequency = pc.Powers(uplink), pc.Variable("rounds"), pc.Variable("frequency", users)
    bits = 1e6 * spread(rng.choice([1, users])) * np.ones(users)
    latency = bits / powers.rates
    energy = powers * latency
    reached = uplink.rates(uplink.max_power * rng.uniform(0.05, 0.95, users))
    deadline = (bits / reached).max() * 10 ** rng.uniform(-0.5, 1)
    stated = (
        pc.minimize(energy.sum(), [latency <= deadline]),
        pc.maximize(powers.rates.geomean()),
        pc.maximize(rounds, [rounds * latency <= 25 * spread(), rounds * energy.sum() <= users * spread()]),
        pc.maximize(
            rounds, [rounds * latency <= 25 * spread(), rounds * energy <= spread(rng.choice([1, users]))]
        ),
        pc.minimize(
            (energy + 1e-20 * frequency**2).sum(),
            [1e8 / frequency + latency <= deadline + 0.1 * spread(), frequency <= 2e9],
        ),
        pc.minimize(powers.sum(), [powers.rates >= reached * 10 ** rng.uniform(-0.3, 0.1)]),
    )
    return dict(zip(KINDS, stated, strict=True))


def harsh_programs(seed):
    rng = np.random.default_rng(seed)
    return programs(harsh_uplink(rng, int(rng.integers(1, 21))), rng)
