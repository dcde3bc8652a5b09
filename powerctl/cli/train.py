"""`powerctl train`."""

import json
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from powerctl.cli import train_output as output
from powerctl.cli.options import Json, NetworkOptions, compile_notice, value_files
from powerctl.cli.outputs import check_outputs
from powerctl.cli.train_links import Linking
from powerctl.cli.train_options import Compression, Stopping
from powerctl.cli.train_schemes import Exchange
from powerctl.cli.train_task import Learning, Samples

if TYPE_CHECKING:
    from fl_core import Run

_TROUBLE = ("diverged", "overloaded", "link-failure", "stalled")


@dataclass(frozen=True)
class Keeping:
    csv: Annotated[Path | None, Option(help="Save the history as it grows, a row per round.")] = None
    save: Annotated[Path | None, Option(help="Save the model: .npz, .npy or, for cnn, .pt.")] = None
    checkpoint: Annotated[
        Path | None, Option(help="Keep the run's state in this file, and go on from it if it exists.")
    ] = None

    def of_seed(self, seed: int) -> "Keeping":
        named = {name: path for name, path in vars(self).items() if path}
        return Keeping(**{name: path.with_stem(f"{path.stem}.seed{seed}") for name, path in named.items()})


def train(
    network: NetworkOptions,
    samples: Samples,
    exchange: Exchange,
    learning: Learning,
    compression: Compression,
    linking: Linking,
    stopping: Stopping,
    keeping: Keeping,
    evaluate_every: Annotated[
        int | None, Option(help="Rounds between measurements of loss and accuracy.  [default: 1 for fedavg]")
    ] = None,
    seeds: Annotated[
        int | None, Option(min=1, max=1000, help="Run this many seeds from --seed on, and show their spread.")
    ] = None,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
    as_json: Json = False,
) -> None:
    """Train a model over a network, and see what accuracy the budgets buy."""
    import fl_core as fl
    from fl_core.tasks.data_files import data_paths
    from powerctl.tables import write_csv

    labels = network.open()[1].user_labels if network.gains and linking.link == "cell-free" else None
    scheme, (common, names) = exchange.build(), samples.settings(labels)
    common |= stopping.settings(names)
    common |= compression.settings(scheme, common["budget"])
    data, users = common["data"], len(names) if names else scheme.default_users
    files = {network.seed: keeping}
    if seeds:
        files = {seed: keeping.of_seed(seed) for seed in range(network.seed, network.seed + seeds)}
    inputs = [*network.inputs, *data_paths(samples.data), *value_files(stopping.batteries)]
    for kept in [keeping, *files.values()]:
        check_outputs({f"--{name}": path for name, path in vars(kept).items()}, inputs)
    if keeping.save and keeping.save.suffix.lower() in output.TORCH_FILES and learning.model != "cnn":
        raise ValueError(f"--save {keeping.save}: only --model cnn has a state_dict. Name an .npz file")

    runs: dict[int, Run] = {}
    failures: list[str] = []
    caught = 0
    for seed, kept in files.items():
        try:
            settings = common | learning.settings(scheme, data, seed)
            settings |= linking.settings(
                network if seed == network.seed else replace(network, seed=seed), users
            )
            settings |= {"evaluate_every": evaluate_every, "seed": seed}
            title = f"Seed {seed}, round" if seeds else "Round"
            progress = output.watching(common["budget"].limited(scheme.default_rounds), data, title)
            with compile_notice(), _warning(failures), nullcontext() if quiet else progress as on_round:
                runs[seed] = fl.train(
                    **settings, checkpoint=kept.checkpoint, history_file=kept.csv, on_round=on_round
                )
        except fl.Interrupted as interrupt:
            runs[seed], caught = interrupt.run, interrupt.signal
        except KeyboardInterrupt:
            caught = signal.SIGINT
            break
        except (ValueError, OSError) as error:
            if not runs:
                raise
            failures.append(f"seed {seed}: {error}")
            break
        with _noting(failures):
            if kept.save:
                output.save_model(kept.save, runs[seed], data, settings["model"])
        with _noting(failures):
            if seeds and keeping.csv:
                write_csv(keeping.csv, [{"seed": one, **row} for one in runs for row in runs[one].rows()])
        if caught:
            break

    if runs:
        _report(runs, common, several=bool(seeds), as_json=as_json)
    if caught:
        raise Exit(128 + caught)
    if failures:
        raise ValueError(failures[-1])


@contextmanager
def _noting(failures: list[str]) -> Iterator[None]:
    """Keep a failed write for the end, so that the result is printed first."""
    try:
        yield
    except OSError as error:
        failures.append(str(error))


@contextmanager
def _warning(failures: list[str]) -> Iterator[None]:
    """Show a warning as one line, and note the files that the run couldn't write."""
    from fl_core import WriteFailure
    from powerctl.tables import printable

    def show(message: Warning | str, *_: object, **__: object) -> None:
        print(f"Warning: {printable(str(message))}", file=sys.stderr)
        if isinstance(message, WriteFailure):
            failures.append(str(message))

    with warnings.catch_warnings(action="default", category=WriteFailure):
        warnings.showwarning = show
        yield


def _report(runs: dict[int, "Run"], settings: dict[str, Any], *, several: bool, as_json: bool) -> None:
    stop, data = settings["stop"], settings["data"]
    best = {
        seed: stop.best_round(run.history) if stop and run.history else None for seed, run in runs.items()
    }
    seed, last = list(runs.items())[-1]
    if not as_json:
        print(output.seeds_summary(runs, data) if several else output.summary(last, data, best[seed]))
    elif several:
        each = [{"seed": seed, **output.plain(run, best[seed])} for seed, run in runs.items()]
        print(json.dumps(output.spread(runs) | {"runs": each}, allow_nan=False))
    else:
        print(json.dumps(output.plain(last, best[seed]), allow_nan=False))
    for seed, run in runs.items():
        if (as_json or several) and (run.stopped_by in _TROUBLE or not run.rounds):
            print(f"Seed {seed}: {run.message}" if several else run.message, file=sys.stderr)
