"""`powerctl train`."""

import json
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from powerctl.cli.options import Json, Network, check_output, compile_notice
from powerctl.cli.train_links import Linking
from powerctl.cli.train_options import Compression, Learning, Stopping

if TYPE_CHECKING:
    from fl_core import Budget, Round, Run


def train(
    network: Network,
    learning: Learning,
    compression: Compression,
    linking: Linking,
    stopping: Stopping,
    csv: Annotated[Path | None, Option(help="Save the history, a row per round.")] = None,
    as_json: Json = False,
) -> None:
    """Train a model over a network, and see what accuracy the budgets buy."""
    import fl_core as fl
    from powerctl.tables import write_csv

    check_output(csv, network.gains, Path(learning.data))
    settings = stopping.settings() | compression.settings() | linking.settings(network)
    settings |= learning.settings(network.seed, innovation=compression.innovation)
    with compile_notice(), _watching(settings["budget"]) as on_round:
        try:
            run = fl.train(**settings, seed=network.seed, on_round=on_round)
        except fl.Interrupted as interrupt:
            run = interrupt.run

    best = settings["stop"].best_round(run.history) if settings["stop"] and run.history else None
    if csv:
        write_csv(csv, run.rows())
    if as_json:
        print(json.dumps(_plain(run) | ({"best_round": best} if best else {}), allow_nan=False))
        if run.stopped_by in (fl.Ending.DIVERGED, fl.Ending.OVERLOADED, fl.Ending.LINK_FAILURE):
            print(run.message, file=sys.stderr)
    else:
        print(_summary(run, settings["budget"], best))
    if run.stopped_by is fl.Ending.INTERRUPTED:
        raise Exit(128 + signal.SIGINT)


@contextmanager
def _watching(budget: "Budget") -> Iterator[Callable[["Round"], None]]:
    """A callback that moves the progress bar, and that stops the run at the round's end after Ctrl-C."""
    from rich.console import Console
    from rich.progress import Progress

    limits = {"energy": budget.energy, "latency": budget.latency, "rounds": budget.rounds}
    spent = dict.fromkeys(limits, 0.0)
    pressed, drawn = False, 0.0

    # Raised at once, the exception could land inside a solver or a compiled kernel that swallows it.
    def on_interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def on_round(latest: "Round") -> None:
        nonlocal drawn
        if pressed:
            raise KeyboardInterrupt
        for name, cost in zip(spent, (latest.energy, latest.latency, 1), strict=True):
            spent[name] += cost
        if time.monotonic() > drawn + 0.1:
            drawn = time.monotonic()
            done = max(spent[name] / limit for name, limit in limits.items() if limit)
            text = f"Round {spent['rounds']:.0f}: loss {latest.loss:.4g}, accuracy {latest.accuracy:.1%}"
            bar.update(task, completed=done, description=text, refresh=True)

    console = Console(stderr=True)
    # Pyomo captures the standard streams while it solves, so the bar leaves them alone and has no thread.
    quiet: dict[str, Any] = dict.fromkeys(["redirect_stdout", "redirect_stderr", "auto_refresh"], False)
    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal, **quiet) as bar:
            task = bar.add_task("Round 1", total=1)
            yield on_round
    finally:
        signal.signal(signal.SIGINT, previous)


def _summary(run: "Run", budget: "Budget", best: int | None) -> str:
    def share(spent: float, limit: float | None) -> str:
        return f" ({spent / limit:.1%} of the budget)" if limit else ""

    lines = [
        f"rounds    {run.rounds}"
        + (f" (in hindsight, the best stop was after round {best})" if best else ""),
        f"accuracy  {run.accuracy:.2%} on held-out data",
        f"loss      {run.loss:.6g}, from {run.initial_loss:.6g}",
        f"energy    {run.energy:.6g} J{share(run.energy, budget.energy)}",
        f"latency   {run.latency:.6g} s{share(run.latency, budget.latency)}",
        f"uploaded  {run.bits:,} bits, for a model of {len(run.weights):,} weights",
    ]
    return "\n".join([*lines, run.message])


def _plain(run: "Run") -> dict[str, Any]:
    names = "rounds", "loss", "accuracy", "energy", "latency", "bits", "initial_loss", "stopped_by", "message"
    history = [
        {
            **{name: getattr(past, name).tolist() for name in ("bits", "powers", "delivered", "steps")},
            **{name: getattr(past, name) for name in ("energy", "latency", "accuracy", "width")},
            # JSON has no infinity, which is the loss of a round that overflowed.
            "loss": past.loss if math.isfinite(past.loss) else None,
        }
        for past in run.history
    ]
    return {name: getattr(run, name) for name in names} | {"history": history}
