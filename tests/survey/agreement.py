"""How often the backends of the discrete problems agree, and how long they take.

Run it as ``python -m tests.survey.agreement``.
"""

import numpy as np

import powerctl as pc


def realistic(seed, rounds=None):
    """A noisy, decaying forecast, and a budget of 2 to 8 bits a round. Distortion rises on odd seeds."""
    rng = np.random.default_rng(seed)
    rounds = rounds or int(rng.integers(20, 201))
    trend = 0.1 * rng.uniform(0.95, 1) ** np.arange(rounds)
    distortion = trend * 10 ** rng.uniform(0, 3) * rng.lognormal(0, 0.3 * (seed % 2), rounds)
    per_bit = 10 ** rng.uniform(-6, -2)
    per_round = per_bit * rng.choice([0, rng.uniform(0, 5)])
    budget = rounds * (per_bit * rng.uniform(2, 8) + per_round)
    return pc.BitSchedule(trend * rng.normal(1, 0.5, rounds), distortion, per_bit, budget, per_round)


def random_graph(seed, users, density):
    rng = np.random.default_rng(seed)
    conflicts = np.argwhere(np.triu(rng.random((users, users)) < density, 1))
    return pc.IndependentSetSchedule(rng.uniform(0.1, 1, users), conflicts)


def random_values(seed):
    """The rates of 50 users on 25 fading blocks. A block that is under 0 dB is forbidden."""
    snr = np.random.default_rng(seed).exponential(3, (50, 25))
    return pc.BlockAssignment(np.where(snr > 1, np.log2(1 + snr), -np.inf))


def report(problems):
    print(f"{type(problems[0]).__name__}: within 1e-6, wrongly optimal, median gap, median and worst ms")
    best = np.array([pc.solve(problem).objective for problem in problems])
    for backend in pc.backends(problems[0]):
        if backend == "qaoa":
            continue
        pc.solve(problems[0], backend)
        results = [pc.solve(problem, backend) for problem in problems]
        agrees = np.isclose([result.objective for result in results], best, rtol=1e-6, atol=0)
        wrong = sum(result.status == "optimal" for result in np.array(results)[~agrees])
        gap = np.median([result.gap for result in results])
        median, worst = np.quantile([1e3 * result.seconds for result in results], [0.5, 1])
        print(f"  {backend:12} {agrees.sum():4} {wrong:4} {gap:9.2g} {median:9.3g} {worst:9.3g}", flush=True)


if __name__ == "__main__":
    report([realistic(seed) for seed in range(100)])
    report([random_graph(seed, 50, 0.15) for seed in range(100)])
    report([random_values(seed) for seed in range(100)])
