"""`powerctl solve`."""

import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import powerctl as pc
from powerctl.cli.options import Json, Network, compile_notice
from powerctl.cli.outputs import check_outputs
from powerctl.cli.statement import KINDS, Statement
from problems.power.budgets import BudgetProblem

Tolerance = Annotated[float, Option(help="The relative gap that counts as optimal.")]
TimeLimit = Annotated[float | None, Option(help="Seconds that a backend may take.")]

_COLUMNS = {
    "powers": "power (W)",
    "rates": "rate (bit/s)",
    "latency": "latency (s)",
    "energy": "energy (J)",
}


def solve(
    network: Network,
    statement: Statement,
    problem: Annotated[str, Option(help=f"One of: {', '.join(KINDS)}.")] = "max-rounds",
    backend: Annotated[str, Option(help="native, reference, scipy, cvxpy:clarabel, ...")] = "native",
    tolerance: Tolerance = 1e-6,
    time_limit: TimeLimit = None,
    csv: Annotated[Path | None, Option(help="Also save the table.")] = None,
    as_json: Json = False,
) -> None:
    """Find the best powers for a network, with a proof."""
    from rich.console import Console

    from powerctl.tables import text_table, write_csv

    check_outputs({"--csv": csv}, [network.gains])
    uplink, labels = network.load()
    # Budgets on any power problem ask how many rounds its answer gives.
    budgets = statement.energy_budget or statement.latency_budget
    counted = budgets and issubclass(KINDS.get(problem, object), pc.PowerProblem)
    stated, *counter = statement.build([problem, "max-rounds"] if counted else [problem], uplink)
    try:
        with compile_notice():
            result = pc.solve(stated, backend, tolerance=tolerance, time_limit=time_limit)
    except pc.SolveError as error:
        if as_json:
            print(json.dumps({**_verdict(error.result), "powers": None}))
        raise
    rounds = _rounds(counter[0] if counter else stated, result.solution)
    rows = _rows(result.solution, labels)
    if as_json:
        answer = {
            field.name: _plain(getattr(result.solution, field.name)) for field in fields(result.solution)
        }
        print(json.dumps({**_verdict(result), **answer, **rounds, **({"labels": labels} if labels else {})}))
    else:
        Console().print(text_table(rows))
        print(f"\n{result}")
        if rounds:
            print("These powers give {} rounds; full power would give {}.".format(*rounds.values()))
    if csv:
        write_csv(csv, rows)


def _verdict(result: pc.Result) -> dict[str, Any]:
    names = "status", "objective", "bound", "gap", "seconds", "backend", "message"
    return {"problem": result.kind.__name__, **{name: _plain(getattr(result, name)) for name in names}}


def _plain(value: Any) -> Any:
    """JSON has no arrays of NumPy's, and no infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else np.asarray(value).tolist()


def _rounds(problem: pc.Problem[Any], solution: Any) -> dict[str, int]:
    if not isinstance(problem, BudgetProblem):
        return {}
    data = {field.name: getattr(problem, field.name) for field in fields(problem)}
    counter = pc.MaxRounds(**data)
    return {
        "rounds": counter.evaluate(solution.powers).rounds,
        "full_power_rounds": counter.evaluate(problem.uplink.max_power).rounds,
    }


def _rows(solution: Any, labels: tuple[str, ...] | None) -> list[dict[str, Any]]:
    def user(index: int) -> dict[str, Any]:
        return {"user": index} | ({"label": labels[index]} if labels else {})

    if isinstance(solution, pc.Schedule):
        return [{"round": at, "bits": width} for at, width in enumerate(solution.bits.tolist(), 1)]
    if isinstance(solution, pc.Selection):
        return [user(index) for index in solution.chosen.tolist()]
    columns = {
        title: getattr(solution, name).tolist() for name, title in _COLUMNS.items() if hasattr(solution, name)
    }
    return [
        user(index) | {title: values[index] for title, values in columns.items()}
        for index in range(len(solution.powers))
    ]
