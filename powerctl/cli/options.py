"""Options that several commands share."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from powerctl.files.gain_files import read_gains
from powerctl.radio import CellFree
from problems import Uplink

Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, Option(min=0, help="One seed gives one result.")]

_RADIO = CellFree()


@dataclass(frozen=True)
class Network:
    """A gain file or a random drop, and the cell-free radio on top of it."""

    gains: Annotated[
        Path | None,
        Argument(
            help="AP × user gains in dB: CSV, TSV, text, .npy, .npz or .mat. Without it, a random drop."
        ),
    ] = None
    users: Annotated[int | None, Option(help="Users in the random drop.  [default: 20]")] = None
    aps: Annotated[int | None, Option(help="Access points in the random drop.  [default: 16]")] = None
    seed: Seed = 0
    variable: Annotated[str | None, Option(help="The matrix to take from a .mat or .npz file.")] = None
    transpose: Annotated[bool, Option("--transpose", help="The file has a row per user.")] = False
    over_noise: Annotated[bool, Option("--over-noise", help="The gains are over the noise in mW.")] = False
    antennas: Annotated[int, Option(help="Antennas per access point.")] = _RADIO.antennas
    pilots: Annotated[int, Option(help="Orthogonal pilots.")] = _RADIO.pilots
    coherence: Annotated[int, Option(help="Samples per coherence block.")] = _RADIO.coherence
    bandwidth: Annotated[float, Option(help="Hertz.")] = _RADIO.bandwidth
    max_power: Annotated[str, Option(metavar="WATTS", help="One value, or one per user.")] = str(
        _RADIO.max_power
    )
    noise_figure_db: Annotated[float, Option(help="Decibels.")] = _RADIO.noise_figure_db

    def load(self) -> tuple[Uplink, tuple[str, ...] | None]:
        """The uplink, and the users' labels if the file has any."""
        max_power = numbers("max_power", self.max_power)
        radio = CellFree(
            self.antennas, self.pilots, self.coherence, self.bandwidth, max_power, self.noise_figure_db
        )
        sizes = {name: size for name, size in (("users", self.users), ("aps", self.aps)) if size is not None}
        if self.gains is None:
            if self.variable or self.transpose or self.over_noise:
                raise ValueError(
                    "--variable, --transpose and --over-noise describe a gain file; none is given"
                )
            return radio.drop(**sizes, seed=self.seed), None  # type: ignore[arg-type]
        table = read_gains(
            self.gains, variable=self.variable, transpose=self.transpose, over_noise=self.over_noise
        )
        found = dict(zip(("aps", "users"), table.gains_db.shape, strict=True))
        for name, size in sizes.items():
            if size != found[name]:
                raise ValueError(
                    f"--{name} is {size}, but the file has {found['aps']} APs (rows) and "
                    f"{found['users']} users (columns). Drop --{name}, or --transpose if the rows are users"
                )
        return radio.uplink_from(table), table.user_labels


def check_output(csv: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, a --csv that can't be written or that would replace an input."""
    if csv is None:
        return
    if csv.is_dir() or not os.access(csv if csv.exists() else csv.parent, os.W_OK):
        raise ValueError(f"--csv: can't write to {csv}")
    if csv.exists() and any(given and given.exists() and csv.samefile(given) for given in inputs):
        raise ValueError(f"--csv would overwrite the input {csv}. Choose another name")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def numbers(name: str, text: str) -> float | list[float]:
    """One number, or a comma-separated list of them."""
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{flag(name)} is {text!r}; give a number, or numbers with commas between") from None
    return values if len(values) > 1 else values[0]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter of `command` as the options that are its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [one for name in own for one in (members[name].values() if name in groups else [own[name]])]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {
            name: groups[name](**{field: values.pop(field) for field in members[name]}) for name in groups
        }
        command(**built, **values)

    run.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in flat}
    return run


@contextmanager
def compile_notice() -> Iterator[None]:
    """Say once, on stderr, why the command waits, if a kernel isn't in the cache yet."""
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        told = False

        def on_start(self, _: Any) -> None:
            if not self.told:
                self.told = True
                print(
                    "Compiling for this machine. This takes some seconds, and happens once.", file=sys.stderr
                )

        def on_end(self, _: Any) -> None:
            """Nothing to add."""

    with event.install_listener("numba:compile", Notice()):
        yield
