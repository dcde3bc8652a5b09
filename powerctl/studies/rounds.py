"""The rounds that each power policy buys (Mahmoudi 2025, Tables 5.4 and 5.5, and Figure 5.7)."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import powerctl as pc
from powerctl.studies._policies import BUDGETS, PARAMETERS, POLICIES, outcomes
from powerctl.tables import track, write_csv

# 8 local steps on 2,500 samples, at 20,000 cycles a sample and 2 GHz.
_CYCLES = 8 * 2500 * 20_000
_COMPUTING = {"compute_time": _CYCLES / 2e9, "compute_energy": 1e-28 * _CYCLES * 2e9**2}
_SETTINGS: list[tuple[int, dict[str, float]]] = [
    # Without computation, rounds are inversely proportional to the width, so one width is enough.
    (32, BUDGETS),
    *((width, {"energy_budget": 200.0, "latency_budget": 30.0, **_COMPUTING}) for width in (32, 8, 4)),
    *((32, {"energy_budget": joules, "latency_budget": 10.0}) for joules in (0.04, 0.4)),
]
_SWEEPS = {"energy_budget": np.geomspace(0.1, 100, 13), "latency_budget": np.geomspace(0.25, 250, 13)}
_UNITS = {"energy_budget": "Energy budget (J), with 25 s", "latency_budget": "Latency budget (s), with 1 J"}
# These see neither the budgets nor the payloads, so one solve per drop serves every setting.
_BLIND = ("max-min-efficiency", "max-sum-rate")
_STYLES = {"round-gap": "--", "full": ":"}


def run(
    out: Path, *, seed: int = 0, drops: int = 200, table_drops: int = 50, sweep_drops: int = 10
) -> list[Path]:
    """Solve ``drops`` default networks on 1 J and 25 s.

    The first ``table_drops`` also meet the other published settings, and the first ``sweep_drops`` a range
    of budgets.
    """
    seeds = np.random.SeedSequence(seed).generate_state(drops).tolist()
    uplinks = [pc.CellFree().drop(seed=one) for one in seeds]

    def goals(count: int, width: int, setting: dict[str, float]) -> list[pc.MaxRounds]:
        return [pc.MaxRounds(uplink, bits=width * PARAMETERS, **setting) for uplink in uplinks[:count]]

    blind = {policy: outcomes(policy, goals(drops, 32, BUDGETS)) for policy in _BLIND}

    def rounds(problems: list[pc.MaxRounds]) -> dict[str, NDArray[np.float64]]:
        found = {}
        for policy in POLICIES:
            if policy in blind:
                solved = [
                    goal.evaluate(one.powers) for goal, one in zip(problems, blind[policy], strict=False)
                ]
            else:
                solved = outcomes(policy, problems)
            found[policy] = np.array([one.exact_rounds for one in solved])
        return found

    tables = [
        rounds(goals(table_drops if index else drops, *_SETTINGS[index]))
        for index in track(range(len(_SETTINGS)), "Published settings")
    ]
    sweep = [
        {"budget": name, "value": float(value), "policy": policy, "median_rounds": float(np.median(found))}
        for name, value in track([(name, value) for name in _SWEEPS for value in _SWEEPS[name]], "Budgets")
        for policy, found in rounds(goals(sweep_drops, 8, {**BUDGETS, name: value})).items()
    ]
    summary = [
        {
            "width_bits": width,
            "compute_time": 0.0,
            "compute_energy": 0.0,
            **setting,
            "policy": policy,
            "drops": len(found),
            **_spread(found),
        }
        for (width, setting), table in zip(_SETTINGS, tables, strict=True)
        for policy, found in table.items()
    ]
    per_drop = [
        {"drop_seed": one, **{policy: float(found[index]) for policy, found in tables[0].items()}}
        for index, one in enumerate(seeds)
    ]
    _draw(tables[0], sweep).savefig(out / "rounds.png", dpi=150)
    return [
        write_csv(out / "rounds.csv", per_drop),
        write_csv(out / "rounds_summary.csv", summary),
        write_csv(out / "rounds_budgets.csv", sweep),
        out / "rounds.png",
    ]


def _spread(rounds: NDArray[np.float64]) -> dict[str, float]:
    return dict(zip(("p5", "median", "p95"), np.percentile(rounds, [5, 50, 95]).tolist(), strict=True))


def _draw(distribution: dict[str, NDArray[np.float64]], sweep: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(13, 4.5), layout="constrained")
    first, *panels = figure.subplots(1, 3)
    for policy, found in distribution.items():
        first.ecdf(found, label=policy, linestyle=_STYLES.get(policy, "-"))
    first.set(title="32 bits a weight, 1 J and 25 s", xlabel="Rounds", ylabel="Fraction of drops")
    for (name, axes), policy in product(zip(_SWEEPS, panels, strict=True), POLICIES):
        medians = [row["median_rounds"] for row in sweep if (row["budget"], row["policy"]) == (name, policy)]
        axes.semilogx(_SWEEPS[name], medians, linestyle=_STYLES.get(policy, "-"))
        axes.set(title="8 bits a weight", xlabel=_UNITS[name], ylabel="Median rounds")
    figure.legend(loc="outside lower center", ncols=len(POLICIES))
    return figure
