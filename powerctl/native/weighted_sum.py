"""Projected Newton for a weighted sum of energy and latency, which is convex in log power.

Each step is solved by conjugate gradients, which need only products with the coupling matrix, so one
kernel serves every size. It stops when the tangent plane, which is its certificate, proves the gap.
"""

import math

import numpy as np

from powerctl.compiled import kernel, passed, stop_time
from powerctl.native.linear_algebra import copy, multiply, multiply_transposed
from problems.checks import Matrix, Vector
from problems.language.form import EDGE

_MAX_STEPS = 300
_LONGEST_STEP = 4.0
# Rows of the state at a point. With z = log SINR, _PULL and _BEND are the first derivative of a user's
# cost in z, negated, and the second; _MIXED is the derivative in z and in own log power, negated.
_FRACTION, _HEARD, _ENERGY, _PULL, _BEND, _MIXED, _HARM, _GRADIENT, _DIAGONAL = range(9)


@kernel
def _evaluate(
    coupling: Matrix, noise: Vector, load: Vector, price: Vector, latency_weight: float, state: Matrix
) -> float:
    """The objective at ``state[_FRACTION]``, with the derivatives that belong to one user each."""
    multiply(coupling, state[_FRACTION], state[_HEARD])
    value = 0.0
    for user in range(len(noise)):
        state[_HEARD, user] += noise[user]
        sinr = state[_FRACTION, user] / state[_HEARD, user]
        nats = math.log1p(sinr)
        latency, elasticity = load[user] / nats, sinr / ((1 + sinr) * nats)
        energy = price[user] * state[_FRACTION, user] * latency
        cost = energy + latency_weight * latency
        state[_ENERGY, user], state[_MIXED, user] = energy, energy * elasticity
        state[_PULL, user] = cost * elasticity
        state[_BEND, user] = cost * elasticity * (2 * elasticity - 1 / (1 + sinr))
        value += cost
    return value


@kernel
def _differentiate(coupling: Matrix, state: Matrix, scratch: Vector) -> None:
    """Add the gradient and the Hessian's diagonal."""
    users = len(scratch)
    for user in range(users):
        scratch[user] = state[_PULL, user] / state[_HEARD, user]
    multiply_transposed(coupling, scratch, state[_HARM])
    for user in range(users):
        state[_HARM, user] *= state[_FRACTION, user]
        state[_GRADIENT, user] = state[_ENERGY, user] - state[_PULL, user] + state[_HARM, user]
        own = coupling[user, user] * state[_FRACTION, user] / state[_HEARD, user]
        mixed, bend = state[_MIXED, user], state[_BEND, user]
        scratch[user] = (
            state[_ENERGY, user] + state[_HARM, user] + bend * (1 - 2 * own) - 2 * mixed * (1 - own)
        )
    for victim in range(users):
        inverse, weight = 1 / state[_HEARD, victim], state[_BEND, victim] - state[_PULL, victim]
        for user in range(users):
            share = coupling[victim, user] * state[_FRACTION, user] * inverse
            scratch[user] += weight * share * share
    for user in range(users):
        state[_DIAGONAL, user] = max(scratch[user], 1e-12 * state[_PULL, user])


@kernel
def _curvature(coupling: Matrix, state: Matrix, direction: Vector, scratch: Matrix, out: Vector) -> None:
    """The Hessian times `direction`."""
    first, second = scratch[0], scratch[1]
    for user in range(len(out)):
        first[user] = state[_FRACTION, user] * direction[user]
    multiply(coupling, first, second)
    for user in range(len(out)):
        heard = second[user] / state[_HEARD, user]
        own, log_sinr = direction[user], direction[user] - heard
        through_sinr = state[_BEND, user] * log_sinr - state[_MIXED, user] * own
        # A little damping keeps rounding from turning a flat direction into a concave one.
        direct = state[_ENERGY, user] + state[_HARM, user] + 1e-14 * state[_PULL, user]
        out[user] = direct * own - state[_MIXED, user] * log_sinr + through_sinr
        first[user] = (through_sinr + state[_PULL, user] * heard) / state[_HEARD, user]
    multiply_transposed(coupling, first, second)
    for user in range(len(out)):
        out[user] -= state[_FRACTION, user] * second[user]


@kernel
def _newton_step(
    coupling: Matrix, state: Matrix, accuracy: float, stop: float, work: Matrix, step: Vector
) -> None:
    """Conjugate gradients on the users who aren't held at full power, scaled by the Hessian's diagonal."""
    users = len(step)
    scaling, residual, direction, product = work[2], work[3], work[4], work[5]
    size = 0.0
    for user in range(users):
        held = state[_FRACTION, user] >= 1 and state[_GRADIENT, user] <= 0
        scaling[user] = 0.0 if held else 1 / state[_DIAGONAL, user]
        step[user], residual[user] = 0.0, -state[_GRADIENT, user]
        direction[user] = scaling[user] * residual[user]
        size += direction[user] * residual[user]
    wanted = size * accuracy * accuracy
    for _ in range(min(3 * users, 500)):
        if size <= wanted or passed(stop):
            break
        _curvature(coupling, state, direction, work, product)
        bend = 0.0
        for user in range(users):
            bend += direction[user] * product[user]
        if not bend > 0:
            break
        length, previous, size = size / bend, size, 0.0
        for user in range(users):
            step[user] += length * direction[user]
            residual[user] -= length * product[user]
            size += scaling[user] * residual[user] * residual[user]
        for user in range(users):
            direction[user] = scaling[user] * residual[user] + size / previous * direction[user]


@kernel
def _plane_drop(state: Matrix) -> float:
    """How far the tangent plane falls within the box."""
    drop = 0.0
    for user in range(state.shape[1]):
        slope = state[_GRADIENT, user]
        drop += slope * (EDGE if slope > 0 else math.log(state[_FRACTION, user]))
    return drop


@kernel
def least_weighted_sum(
    coupling: Matrix,
    noise: Vector,
    load: Vector,
    max_power: Vector,
    energy_weight: float,
    latency_weight: float,
    gap: float,
    seconds: float,
) -> Vector:
    """Minimize ``sum(energy_weight * energy + latency_weight * latency)``. Returns fractions."""
    users, stop = len(noise), stop_time(seconds)
    state, work = np.empty((9, users)), np.empty((6, users))
    point, step, price = np.empty(users), np.empty(users), np.empty(users)
    for user in range(users):
        price[user] = energy_weight * max_power[user]
        # At low SINR a user's power costs as much as its time at about this point.
        state[_FRACTION, user] = min(1.0, latency_weight / price[user])
    value = _evaluate(coupling, noise, load, price, latency_weight, state)
    moved = math.inf
    for _ in range(_MAX_STEPS):
        copy(state[_FRACTION], point)
        _differentiate(coupling, state, step)
        # A small gap alone doesn't pin the power of a user who costs little, so the steps must end too.
        if (_plane_drop(state) <= gap * value and moved < 1e-6) or passed(stop):
            break
        _newton_step(coupling, state, min(0.1, max(moved, 1e-4)), stop, work, step)
        moved = 0.0
        for user in range(users):
            moved = max(moved, abs(step[user]))
        length, previous = min(1.0, _LONGEST_STEP / moved), value
        for _ in range(60):
            for user in range(users):
                fraction = point[user] * math.exp(length * step[user])
                # Snapping to the limit keeps the steps from shrinking as a user creeps up to it.
                state[_FRACTION, user] = 1.0 if fraction > 1 - 1e-12 else fraction
            value = _evaluate(coupling, noise, load, price, latency_weight, state)
            if value <= previous * (1 + 1e-14):
                break
            length /= 2
    return point
