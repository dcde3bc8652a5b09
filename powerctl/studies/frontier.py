"""One drop's exact energy-latency frontier with each power policy as a point, and its map."""

from pathlib import Path

from matplotlib.figure import Figure

import powerctl as pc
from powerctl import plots
from powerctl.studies._policies import BUDGETS, PARAMETERS, POLICIES, outcomes
from powerctl.tables import track, write_csv


def run(out: Path, *, seed: int = 0, users: int = 20, aps: int = 16) -> list[Path]:
    """Every user uploads 307,498 weights of 32 bits, under budgets of 1 J and 25 s."""
    deployment = pc.deploy(users, aps, seed=seed)
    goal = pc.MaxRounds(pc.CellFree().uplink(deployment.gains_db), bits=32 * PARAMETERS, **BUDGETS)
    curve = pc.frontier(goal.uplink, goal.bits)
    chosen = {policy: outcomes(policy, [goal])[0] for policy in track(POLICIES, "Solving each policy")}
    points = {policy: (float(one.latency.max()), float(one.energy.sum())) for policy, one in chosen.items()}

    figures = {name: Figure(figsize=(7, 5), layout="constrained") for name in ("frontier", "map", "rates")}
    plots.frontier(curve, points, ax=figures["frontier"].subplots())
    plots.network_map(deployment, chosen["max-rounds"].powers, ax=figures["map"].subplots())
    figures["map"].suptitle("The powers that give the most rounds")
    plots.rate_distribution(
        {policy: one.rates for policy, one in chosen.items()}, ax=figures["rates"].subplots()
    )
    images = [out / "frontier.png", out / "frontier_map.png", out / "frontier_rates.png"]
    for figure, path in zip(figures.values(), images, strict=True):
        figure.savefig(path, dpi=150)

    frontier_rows = [
        {"latency_s": float(latency), "energy_j": float(energy)}
        for latency, energy in zip(curve.latency, curve.energy, strict=True)
    ]
    policy_rows = [
        {
            "policy": policy,
            "latency_s": latency,
            "energy_j": energy,
            "rounds": float(chosen[policy].exact_rounds),
        }
        for policy, (latency, energy) in points.items()
    ]
    tables = [
        write_csv(out / "frontier.csv", frontier_rows),
        write_csv(out / "frontier_policies.csv", policy_rows),
    ]
    return tables + images
