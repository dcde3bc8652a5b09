"""A small correlated network, simulated from its pilots on. It shares no code with the radio."""

import numpy as np
from scipy.linalg import block_diag

from powerctl.radio import CellFree

NOISE = 10 ** ((-174 + 7 - 30) / 10) * 20e6
GAINS_DB = np.array([[-96.0, -108, -101, -117], [-110, -98, -104, -113], [-116, -111, -112, -97]])
SERVING = np.array([[1, 0, 1, 0], [1, 1, 1, 0], [0, 1, 0, 1]], dtype=bool)
PILOT = np.array([0, 1, 0, 1])
PILOT_POWER = np.array([0.05, 0.01, 0.02, 0.03])
POWERS = np.array([0.02, 0.05, 0.1, 0.004])
NEIGHBOURS = SERVING.T @ SERVING


def gaussian(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


# Three antennas and matrices of rank 2, with no structure: singular, and with complex mean gains.
ROOTS = gaussian(np.random.default_rng(1), 3, 4, 3, 2)
ROOTS *= np.sqrt(3) / np.linalg.norm(ROOTS, axis=(2, 3), keepdims=True)
CORRELATION = ROOTS @ ROOTS.conj().mT
NETWORK = {"gains_db": GAINS_DB, "pilot_index": PILOT, "serving": SERVING, "correlation": CORRELATION}


def radio(receiver, **settings):
    return CellFree(antennas=3, pilots=2, pilot_power=PILOT_POWER, receiver=receiver, **settings)


def fading(samples, seed=0):
    """Channels and estimates, sample × AP × user × antenna, and the errors' covariances. All are fitted."""
    rng = np.random.default_rng(seed)
    channels = np.matvec(ROOTS, gaussian(rng, samples, 3, 4, 2)) * 10 ** (GAINS_DB[..., None] / 20)
    sent = np.eye(2)[PILOT] * np.sqrt(2 * PILOT_POWER)[:, None]
    heard = np.einsum("smja,jp->smpa", channels, sent) + gaussian(rng, samples, 3, 2, 3) * np.sqrt(NOISE)
    heard = heard[:, :, PILOT]

    def covariance(first, second):
        return np.einsum("smja,smjb->mjab", first, second.conj()) / samples

    estimates = np.matvec(covariance(channels, heard) @ np.linalg.inv(covariance(heard, heard)), heard)
    return channels, estimates, covariance(channels - estimates, channels - estimates)


def combiners(receiver, estimates, errors, powers):
    """Sample × AP × user × antenna, and 0 outside the user's cluster."""
    if receiver in ("mr", "lsfd"):
        return estimates * SERVING[..., None]
    vectors = np.zeros_like(estimates)
    for user in range(4):
        cluster = np.flatnonzero(SERVING[:, user])
        for aps in [cluster] if receiver in ("mmse", "p-mmse") else cluster[:, None]:
            known = {"lp-mmse": SERVING[aps[0]], "p-mmse": NEIGHBOURS[user]}.get(receiver, True) * powers
            stacked = estimates[:, aps].transpose(0, 1, 3, 2).reshape(len(estimates), -1, 4)
            floor = block_diag(*np.einsum("i,miab->mab", known, errors[aps])) + NOISE * np.eye(3 * len(aps))
            solved = np.linalg.solve((stacked * known) @ stacked.conj().mT + floor, stacked[..., [user]])
            vectors[:, aps, user] = solved.reshape(len(estimates), -1, 3)
    return vectors


def uplink_sinr(channels, vectors, powers, weights):
    gains = np.einsum("smja,smia->sjmi", vectors.conj(), channels)
    norms = (abs(vectors) ** 2).sum(axis=3).mean(axis=0)
    sinr = np.zeros(4)
    for user in range(4):
        own = gains[:, user, SERVING[:, user]]
        mean = own[:, :, user].mean(axis=0)

        def disturbance(known, own=own, mean=mean, user=user):
            total = ((own * known) @ own.conj().mT).mean(axis=0) - powers[user] * np.outer(mean, mean.conj())
            return total + NOISE * np.diag(norms[SERVING[:, user], user])

        known = powers * (NEIGHBOURS[user] if weights == "nearly-optimal" else 1)
        chosen = np.ones(len(mean)) if weights == "equal" else np.linalg.solve(disturbance(known), mean)
        wanted = powers[user] * abs(chosen.conj() @ mean) ** 2
        sinr[user] = wanted / (chosen.conj() @ disturbance(powers) @ chosen).real
    return sinr
