"""A result as the commands show it."""

from typing import Any

import numpy as np

import powerctl as pc

_COLUMNS = {
    "powers": "power (W)",
    "rates": "rate (bit/s)",
    "latency": "latency (s)",
    "energy": "energy (J)",
    "pilot_energy": "pilots (J)",
}


def verdict(result: pc.Result) -> dict[str, Any]:
    names = "status", "objective", "bound", "gap", "seconds", "backend", "message"
    return {"problem": result.kind.__name__, **{name: plain(getattr(result, name)) for name in names}}


def plain(value: Any) -> Any:
    """JSON has no arrays of NumPy's, no infinity and no NaN."""
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = np.where(np.isfinite(array), array, np.array(None))
    return array.tolist()


def rows(solution: Any, labels: tuple[str, ...] | None) -> list[dict[str, Any]]:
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


def pilot_line(solution: Any, network: pc.Network) -> str:
    """The pilots' energy beside the data's, for a solution that has energy."""
    if not hasattr(solution, "pilot_energy") or not (pilots := solution.pilot_energy.sum()):
        return ""
    energy = solution.energy.sum()
    if network.charged:
        return (
            f"A round takes {energy - pilots:.3g} J for data and {pilots:.3g} J for pilots. Both are counted."
        )
    return (
        f"A round takes {energy:.3g} J for data. Its pilots take {pilots:.3g} J more, "
        "which only --charge-pilots counts."
    )
