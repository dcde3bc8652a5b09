"""From command-line options to a problem."""

import inspect
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
from typer import Option

import problems
from powerctl.catalog import ENTRIES
from powerctl.cli.options import flag, numbers

#: The problems that options can state. `BlockAssignment` needs a matrix, so it is stated from Python.
KINDS = {
    re.sub(r"(?<=.)([A-Z])", r"-\1", entry.kind.__name__).lower(): entry.kind
    for entry in ENTRIES
    if entry.kind is not problems.BlockAssignment
}

# The setting of the thesis's Table 5.5, and a sixty-round schedule whose progress fades.
_DEFAULTS: dict[str, Any] = {
    "bits": 32 * 307_498,
    "energy_budget": 1.0,
    "latency_budget": 25.0,
    "energy_weight": 1.0,
    "latency_weight": 0.01,
    "circuit_power": 1.0,
    "sinr_targets": 0.5,
    "progress": 0.97 ** np.arange(60),
    "distortion": 30 * 0.94 ** np.arange(60),
    "energy_per_bit": 0.005,
}


def _option(meaning: str, default: str) -> Any:
    return Option(metavar="N", help=f"{meaning}  [default: {default}]")


@dataclass(frozen=True)
class Statement:
    """A problem's data. Per-user options take one value, or one per user with commas between."""

    bits: Annotated[str | None, _option("Payload: one value, or one per user with commas.", "9839936")] = None
    energy_budget: Annotated[str | None, _option("Joules for all rounds.", "1")] = None
    latency_budget: Annotated[str | None, _option("Seconds for all rounds.", "25")] = None
    compute_time: Annotated[str | None, _option("Seconds per user and round.", "0")] = None
    compute_energy: Annotated[str | None, _option("Joules per user and round.", "0")] = None
    energy_weight: Annotated[str | None, _option("For the weighted problems.", "1")] = None
    latency_weight: Annotated[str | None, _option("For the weighted problems.", "0.01")] = None
    circuit_power: Annotated[str | None, _option("Watts, for max-min-efficiency.", "1")] = None
    sinr_targets: Annotated[str | None, _option("Linear, for min-power and conflicts.", "0.5")] = None
    weights: Annotated[str | None, _option("Per user, for max-sum-rate and scheduling.", "its own")] = None
    progress: Annotated[str | None, _option("Per round, for bit-schedule.", "an example")] = None
    distortion: Annotated[str | None, _option("Per round, for bit-schedule.", "an example")] = None
    energy_per_bit: Annotated[str | None, _option("Joules, for bit-schedule.", "0.005")] = None
    energy_per_round: Annotated[str | None, _option("Joules, for bit-schedule.", "0")] = None

    def build(self, names: Collection[str], uplink: problems.Uplink) -> list[problems.Problem[Any]]:
        """The named problems. An option that none of them takes is refused, not ignored."""
        given = {name: numbers(name, text) for name, text in asdict(self).items() if text is not None}
        values, unused, built = {"uplink": uplink, **_DEFAULTS, **given}, set(given), []
        for name in names:
            if name not in KINDS:
                raise ValueError(f"unknown problem {name!r}. Choose from: {', '.join(KINDS)}")
            make: Any = getattr(KINDS[name], "from_uplink", KINDS[name])
            taken = inspect.signature(make).parameters.keys() & values.keys()
            built.append(make(**{field: values[field] for field in taken}))
            unused -= taken
        if unused:
            raise ValueError(f"{', '.join(names)} does not use {' or '.join(map(flag, sorted(unused)))}")
        return built
