"""`powerctl solve`."""

import json
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import powerctl as pc
from powerctl.cli.options import Direction, Json, NetworkOptions, TimeLimit, Tolerance, compile_notice, flag
from powerctl.cli.outputs import check_outputs
from powerctl.cli.report import pilot_line, plain, rows, verdict
from powerctl.cli.statement import KINDS, Statement, check_used, kind_named, parameters, state
from powerctl.cli.sweep import Sweep, run_sweep, setups_of

_BUDGETS = {"energy_budget", "latency_budget", "batteries"}


def solve(
    network: NetworkOptions,
    direction: Direction,
    statement: Statement,
    problem: Annotated[str, Option(help=f"One of: {', '.join(KINDS)}.")] = "max-rounds",
    backend: Annotated[str, Option(help="native, reference, scipy, cvxpy:clarabel, ...")] = "native",
    tolerance: Tolerance = 1e-6,
    time_limit: TimeLimit = None,
    setups: Annotated[int | None, Option(min=1, help="Solve this many random drops.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write gains, powers and gaps: .npz, .mat or .csv.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Save the result and its proof, for powerctl verify.")
    ] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also save the table.")] = None,
    as_json: Json = False,
) -> None:
    """Find the best powers for a network, with a proof."""
    from powerctl.tables import write_csv

    inputs = [*network.inputs, *direction.inputs, *statement.inputs]
    check_outputs({"--out": out, "--save": save, "--csv": csv}, inputs)
    powered = issubclass(kind_named(problem), pc.PowerProblem)
    radio, table = network.open()
    build, given = direction.builder(radio, table), statement.given(table.user_labels)
    limits: dict[str, Any] = {"backend": backend, "tolerance": tolerance, "time_limit": time_limit}

    if setups or out or table.count:
        if save:
            raise ValueError("--save holds a single result. With several setups or with --out, leave it out")
        if not powered:
            raise ValueError(f"{problem} chooses no powers, so it is solved for one setup and without --out")
        check_used([problem], given)
        sweep = Sweep(
            *setups_of(network, table, setups),
            kind=KINDS[problem],
            state=lambda part: state(problem, build(part), given),
            solve_many=partial(pc.solve_many, **limits),
        )
        run_sweep(sweep, radio, out, csv, as_json)
        return

    # Budgets on any power problem ask how many rounds its answer gives.
    counted = powered and _BUDGETS & (given.keys() | parameters(problem))
    check_used([problem, "max-rounds"] if counted else [problem], given)
    link = build(table)
    stated, counter = state(problem, link, given), state("max-rounds", link, given) if counted else None
    try:
        with compile_notice():
            result = pc.solve(stated, **limits)
    except pc.SolveError as error:
        if as_json:
            print(json.dumps({**verdict(error.result), "powers": None}))
        if save and error.result.status is pc.Status.INFEASIBLE:
            pc.save(error.result, save)
        raise
    _show(result, link, counter, table.user_labels, as_json)
    if unkept := sorted(given.keys() - parameters(problem)):
        print(
            f"{problem} does not keep to {' or '.join(map(flag, unkept))}: it only counts rounds with "
            f"{'them' if unkept[1:] else 'it'}. --problem max-rounds keeps to budgets.",
            file=sys.stderr if as_json else sys.stdout,
        )
    if save:
        pc.save(result, save)
    if csv:
        write_csv(csv, rows(result, table.user_labels, wide=True))


def _show(
    result: pc.Result[Any],
    link: pc.Network,
    counter: pc.MaxRounds | None,
    labels: tuple[str, ...] | None,
    as_json: bool,
) -> None:
    from rich.console import Console

    from powerctl.tables import text_table

    solution, rounds = result.solution, {}
    if counter:
        rounds["rounds"] = counter.evaluate(solution.powers).rounds
        rounds["full_power_rounds"] = counter.evaluate(link.full_power).rounds
    if as_json:
        answer = {field.name: plain(getattr(solution, field.name)) for field in fields(solution)}
        print(json.dumps({**verdict(result), **answer, **rounds, **({"labels": labels} if labels else {})}))
        return
    Console().print(text_table(rows(result, labels, wide=False)))
    print(f"\n{result}")
    if line := pilot_line(solution, link):
        print(line)
    if rounds:
        print("These powers give {} rounds; full power would give {}.".format(*rounds.values()))
