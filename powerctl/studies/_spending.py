"""What the budget studies share: the budget that a pipeline spends to reach a loss.

A budget of s seconds comes with ``WATTS * s`` joules, so one number names it.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

import fl_core as fl
import powerctl as pc
from fl_core.arrays import FloatArray
from powerctl.links import CellFreeLink, JointPlan

Row = dict[str, Any]

#: 1 J in 25 s, as in Mahmoudi (2025), Table 5.5.
WATTS = 0.04
#: At 2 GHz a user who computes draws 1 mW, so 20 of them take half of `WATTS`.
CAPACITANCE = 1.25e-31
# Powers and plans depend only on the ratios of what is left, and no run dents a budget this large.
_AMPLE = 1e4
# One second a sample, so that a round's `compute_time` holds the samples that each user went through.
_COUNTING = fl.Computation(cycles=1, frequency=1)

THESIS, PLAN, BEST_FIXED = "thesis", "plan", "best fixed"
_AVERAGED = ("rounds", "bits_per_entry", "accuracy")


class Pipeline(NamedTuple):
    codec: fl.Codec
    """``Fitted()`` is planned."""
    error_feedback: bool = True
    policy: str = "max-rounds"


def fixed_allowances(*bits_per_entry: float) -> dict[str, Pipeline]:
    return {f"fixed {bits:g}": Pipeline(fl.Fitted(bits)) for bits in bits_per_entry}


@dataclass(frozen=True)
class Target:
    """Stop at this loss, or give up. A round limit in the budget would change the plan."""

    loss: float
    most_rounds: int

    def watch(self) -> Callable[[fl.Round], bool]:
        return lambda latest: latest.loss <= self.loss or latest.number >= self.most_rounds


@dataclass(frozen=True)
class Costs:
    """What rounds are charged, besides their uploads."""

    cycles: float
    batteries: bool = False
    """Whether the joules are split evenly into the users' own batteries."""
    downlink: Callable[..., fl.DownlinkCost] | None = None

    def options(self, users: int, seconds: float = _AMPLE) -> dict[str, Any]:
        """Keywords for `fl_core.train`."""
        battery = WATTS * seconds / users if self.batteries else None
        return {
            "budget": fl.Budget(energy=WATTS * seconds, latency=seconds, batteries=battery),
            "computation": fl.Computation(self.cycles, capacitance=CAPACITANCE),
            "downlink": self.downlink,
        }

    def needed(self, rounds: Sequence[fl.Round]) -> FloatArray:
        """The least budget that pays for the first 1, 2, ... of these rounds."""
        joules = np.cumsum([past.user_energy for past in rounds], axis=0)
        total = joules.shape[1] * joules.max(axis=1) if self.batteries else joules.sum(axis=1)
        needed: FloatArray = np.maximum(np.cumsum([past.latency for past in rounds]), total / WATTS)
        return needed

    def ample(self, counted: fl.Round) -> fl.Uploads:
        """The uploads of a round that was trained under `_COUNTING`, with these costs."""
        users = len(counted.bits)
        options = self.options(users)
        seconds, joules = options["computation"].cost(counted.uploads.compute_time)
        if self.downlink:
            seconds = seconds + self.downlink(counted.down_bits).seconds
        budget = options["budget"]
        left = {"energy_left": budget.energy, "latency_left": budget.latency}
        return replace(
            counted.uploads,
            compute_time=seconds,
            compute_energy=joules,
            rounds_left=None,
            batteries=budget.charges(users),
            **left,
        )


class Trial:
    """One task, network and seed. Without a plan, the costs can't change what is learnt, because every
    message arrives. So such a pipeline is trained once, and its messages are sent again under each cost.
    """

    def __init__(self, uplink: pc.Uplink, target: float, most_rounds: int, **task: Any) -> None:
        """`task` holds keywords for `fl_core.train`."""
        self.uplink, self.target, self.most_rounds = uplink, target, most_rounds
        self.task: dict[str, Any] = task | {"users": uplink.users, "stop": Target(target, most_rounds)}
        self._runs: dict[object, list[fl.Round]] = {}

    def rounds(self, pipeline: Pipeline, costs: Costs) -> list[fl.Round]:
        """The rounds up to the target, as they are charged."""
        planned = pipeline.codec == fl.Fitted()
        key = pipeline.codec, pipeline.error_feedback, costs if planned else None
        if key not in self._runs:
            options: dict[str, Any] = {"budget": fl.Budget(rounds=self.most_rounds), "computation": _COUNTING}
            if planned:
                options = costs.options(self.uplink.users)
                options |= {"link": CellFreeLink(self.uplink), "bits": JointPlan()}
            coding = fl.ErrorFeedback() if pipeline.error_feedback else fl.Direct()
            run = fl.train(**self.task, **options, codec=pipeline.codec, coding=coding)
            self._runs[key] = run.history
        history = self._runs[key]
        if planned and pipeline.policy == "max-rounds":
            return history
        link = CellFreeLink(self.uplink, pipeline.policy)
        first = history[0].uploads if planned else costs.ample(history[0])
        asked = [replace(first, bits=past.bits) for past in history]
        return [
            replace(past, uploads=one, delivery=link.send(one))
            for past, one in zip(history, asked, strict=True)
        ]

    def outcome(self, pipeline: Pipeline, costs: Costs) -> tuple[Row, list[Row]]:
        """What it took to reach the target, and each round's spending, loss and accuracy."""
        rounds = self.rounds(pipeline, costs)
        needed, last = costs.needed(rounds).tolist(), rounds[-1]
        size = last.down_bits.max() / 32
        summary = {
            "budget": needed[-1] if last.loss <= self.target else math.inf,
            "rounds": len(rounds),
            "bits_per_entry": float(np.mean([past.bits for past in rounds]) / size),
            "loss": last.loss,
            "accuracy": last.accuracy,
        }
        curve = [
            {"round": past.number, "budget": spent, "loss": past.loss, "accuracy": past.accuracy}
            for past, spent in zip(rounds, needed, strict=True)
        ]
        return summary, curve


def where(rows: Iterable[Row], **values: object) -> list[Row]:
    return [row for row in rows if values.items() <= row.items()]


def summarize(runs: Sequence[Row], setting: Mapping[str, object]) -> list[Row]:
    """Each pipeline of a setting over the seeds, then the best fixed allowance in hindsight.

    The budget is a geometric mean, and infinite if a seed missed the target.
    """
    runs = where(runs, **setting)
    plan = np.array([run["budget"] for run in where(runs, pipeline=PLAN)])
    rows = []
    for name in dict.fromkeys(run["pipeline"] for run in runs):
        own = where(runs, pipeline=name)
        budgets = np.array([run["budget"] for run in own])
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = budgets / plan
            means = {"budget": _geometric_mean(budgets), "over_plan": _geometric_mean(ratios)}
        rows.append(
            {
                **setting,
                "pipeline": name,
                "reached": int(np.isfinite(budgets).sum()),
                **means,
                "least_over_plan": float(ratios.min()),
                "most_over_plan": float(ratios.max()),
                **{key: float(np.mean([run[key] for run in own])) for key in _AVERAGED},
            }
        )
    best = min((row for row in rows if row["pipeline"].startswith("fixed")), key=lambda row: row["budget"])
    return [*rows, best | {"pipeline": BEST_FIXED, "allowance": best["pipeline"]}]


def _geometric_mean(values: FloatArray) -> float:
    return float(np.exp(np.log(values).mean()))


def draw(axes: Axes, curves: Sequence[Row], measure: str, best_fixed: str) -> None:
    """One setting's `measure` against the budget: a line for each seed of the main pipelines."""
    labels = {
        THESIS: "The thesis's pipeline",
        "emq": "EMQ with error feedback",
        "top-q": "Top-q with error feedback",
        best_fixed: "The best fixed allowance",
        PLAN: "The plan",
    }
    for index, (name, label) in enumerate(labels.items()):
        own = where(curves, pipeline=name)
        for place, seed in enumerate(dict.fromkeys(row["seed"] for row in own)):
            points = np.array([(1e3 * row["budget"], row[measure]) for row in where(own, seed=seed)])
            axes.semilogx(
                *points.T, color=f"C{index}", linewidth=1, alpha=0.8, label=None if place else label
            )
    if measure == "loss":
        # A run that spikes would otherwise flatten all the others.
        axes.set_ylim(0, 2.5)
    axes.set_xlabel(f"Budget spent (ms, at {WATTS:g} W)")
    axes.set_ylabel("Training loss" if measure == "loss" else "Held-out accuracy")
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(alpha=0.3)
