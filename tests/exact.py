"""The power problems in 70-digit arithmetic, written from their definitions, and networks that need it."""

from decimal import Context, Decimal, localcontext
from functools import wraps

import numpy as np

import powerctl as pc

INFINITY = Decimal("Infinity")


def precisely(function):
    @wraps(function)
    def run(*arguments):
        with localcontext(Context(prec=70)):
            return function(*arguments)

    return run


def decimals(values):
    return np.frompyfunc(lambda value: Decimal(float(value)), 1, 1)(values)


class Exact:
    """A problem on an uplink on which nobody is idle."""

    @precisely
    def __init__(self, problem):
        uplink = problem.uplink
        self.problem, self.users = problem, uplink.users
        self.signal, self.cross, self.noise, self.limit = map(
            decimals, (uplink.signal, uplink.interference, uplink.noise, uplink.max_power)
        )
        self.load = self.data("bits", 1) * Decimal(2).ln() / Decimal(uplink.bandwidth)
        self.computing = self.data("compute_time", 0)

    def data(self, name, default):
        return decimals(np.broadcast_to(getattr(self.problem, name, default), self.users))

    def least(self, targets):
        """The least powers for these SINRs, limits aside, or None if interference forbids them."""
        rows = np.column_stack([np.diag(self.signal / targets) - self.cross, self.noise])
        for pivot in range(self.users):
            if rows[pivot, pivot] <= 0:
                return None
            rows[pivot] /= rows[pivot, pivot]
            for row in set(range(self.users)) - {pivot}:
                rows[row] -= rows[row, pivot] * rows[pivot]
        return rows[:, -1]

    def allowed(self, powers):
        return powers is not None and (powers <= self.limit).all()

    def energies(self, deadline):
        """Each user's least energy if all are done by then, or None if they can't be."""
        upload = deadline - self.computing
        if (upload <= 0).any() or (self.load / upload).max() > 200:
            return None
        powers = self.least(np.array([nats.exp() - 1 for nats in self.load / upload]))
        return powers * upload if self.allowed(powers) else None

    def counts(self, deadline):
        spent, problem = self.energies(deadline) + self.data("compute_energy", 0), self.problem
        own = (self.data("batteries", np.inf) / spent).min()
        return min(Decimal(problem.energy_budget) / spent.sum(), own), Decimal(
            problem.latency_budget
        ) / deadline

    def first(self, holds):
        """The earliest deadline at which `holds`, to 45 digits of the upload."""
        longest, low, high = self.computing.max(), Decimal("1e-30"), Decimal("1e30")
        while high > low * (1 + Decimal("1e-45")):
            middle = (low * high).sqrt()
            low, high = (low, middle) if holds(longest + middle) else (middle, high)
        return longest + high

    def earliest(self):
        return self.first(lambda deadline: self.energies(deadline) is not None)

    @precisely
    def reaches(self, value):
        """Whether some exactly valid point is at least as good as `value`."""
        problem, value = self.problem, Decimal(float(value))
        if isinstance(problem, pc.MinMaxLatency):
            return self.energies(value) is not None
        if isinstance(problem, pc.MaxMinRate):
            return self.energies(1 / value) is not None
        if isinstance(problem, pc.MaxRounds):
            deadline = Decimal(problem.latency_budget) / value
            return self.energies(deadline) is not None and self.counts(deadline)[0] >= value
        if isinstance(problem, pc.MinPower):
            powers = self.least(self.data("sinr_targets", 0))
            return self.allowed(powers) and powers.sum() <= value
        if isinstance(problem, pc.RoundGap):
            energy_rounds, latency_rounds = self.counts(self.earliest()) if value > 0 else (0, 0)
            return value > 0 and energy_rounds - latency_rounds <= value
        return self.best_trade_off() <= value

    @precisely
    def has_valid_point(self):
        return self.allowed(self.least(self.data("sinr_targets", 0) * (1 - Decimal("1e-6"))))

    def best_trade_off(self):
        """Golden section on the logarithm of the delay after the earliest deadline."""
        problem, earliest = self.problem, self.earliest()

        def cost(log_delay):
            deadline = earliest * (1 + Decimal(float(np.exp(log_delay))))
            return (
                Decimal(problem.energy_weight) * self.energies(deadline).sum()
                + Decimal(problem.latency_weight) * deadline
            )

        low, high, golden = -90.0, 30.0, 0.6180339887498949
        left, right = high - golden * (high - low), low + golden * (high - low)
        on_left, on_right = cost(left), cost(right)
        while high - low > 1e-8:
            if on_left < on_right:
                high, right, on_right, left = right, left, on_left, right - golden * (right - low)
                on_left = cost(left)
            else:
                low, left, on_left, right = left, right, on_right, left + golden * (high - left)
                on_right = cost(right)
        return min(on_left, on_right)

    @precisely
    def objective(self, powers):
        """For the problems that aren't searches on the frontier."""
        problem, powers = self.problem, decimals(powers)
        nats = np.array(
            [(1 + sinr).ln() for sinr in self.signal * powers / (self.cross @ powers + self.noise)]
        )
        if isinstance(problem, pc.MaxMinEfficiency):
            return (nats / self.load / (powers + self.data("circuit_power", 0))).min()
        return (
            (Decimal(problem.energy_weight) * powers + Decimal(problem.latency_weight)) * self.load / nats
        ).sum()


def extreme_problem(kind, seed):
    """An SNR from -60 to 200 dB, computation up to 100,000 uploads, and targets at feasibility's edge."""
    rng = np.random.default_rng(seed)
    users = int(rng.integers(1, 6))

    def spread(decades, size=None):
        return 10 ** rng.uniform(-decades, decades, size)

    cross = 1e-8 * 10 ** -rng.uniform(0, rng.choice([1, 4, 10]), (users, users))
    signal, max_power = cross.max(axis=1) * 10 ** rng.uniform(-1, 3, users), 10 ** rng.uniform(-2, 0, users)
    cross *= rng.random((users, users)) < rng.choice([0.5, 1, 1])
    if rng.random() < 0.6:
        np.fill_diagonal(cross, 0)
    snr = 10 ** rng.uniform(-6, 20, rng.choice([1, users]))
    uplink = pc.Uplink(signal, cross, signal * max_power / snr, 1e6, max_power)
    bits = 1e6 * spread(2, rng.choice([1, users])) * np.ones(users)
    upload = (bits / uplink.rates(max_power)).max()
    time = (
        upload
        * 10 ** rng.uniform(-2, 5)
        * rng.choice([0, 1, 1])
        * rng.random(rng.choice([1, users]))
        * np.ones(users)
    )
    energy = 0.01 * spread(2) * rng.random(users) * (rng.random() < 0.4)
    edge = max_power * rng.uniform(0.05, 1, users) ** rng.choice([0, 1])
    targets = uplink.sinr(edge / (edge / max_power).max()) * (
        1 + rng.choice([-1, 0, 1]) * 10 ** rng.uniform(-16, -3)
    )
    budgets, weights = (bits, users * spread(3), 25 * spread(3), time, energy), (10 * spread(3), spread(3))
    data = {
        pc.MinMaxLatency: (bits, time),
        pc.MaxMinRate: (),
        pc.MaxRounds: (*budgets, spread(3, users) if rng.random() < 0.3 else np.inf),
        pc.RoundGap: budgets,
        pc.MinPower: (targets,),
        pc.WeightedEnergyStraggler: (bits, *weights, time),
        pc.WeightedEnergyLatency: (bits, *weights),
        pc.MaxMinEfficiency: (0.05 * spread(3),),
    }
    return kind(uplink, *data[kind])
