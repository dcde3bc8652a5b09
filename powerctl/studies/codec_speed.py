"""How long each codec takes on a vector the size of ResNet-18, in copies of that vector."""

import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import fl_core as fl
from powerctl.tables import track, write_csv

CODECS = {
    "float32": fl.Float32(),
    "laq": fl.Uniform(4),
    "aquila": fl.Aquila(),
    "top-q": fl.TopQ(0.01),
    "mixed": fl.MixedResolution(10, 0.2),
    "emq": fl.EMQ(),
    "fitted": fl.Fitted(0.1),
    "fitted, 2 bits": fl.Fitted(2),
}


def run(out: Path, *, seed: int = 0, size: int = 11_200_000, repeats: int = 7) -> list[Path]:
    """Encode and decode Gaussian float32 entries. Each time is the best of `repeats`, after a warm-up."""
    # With a peak near 6 the digits take all three of EMQ's code lengths.
    vector = np.random.default_rng(seed).standard_normal(size, dtype=np.float32)
    rows: list[dict[str, Any]] = []
    for name, codec in track(list(CODECS.items()), "Timing"):
        message = codec.encode(vector)
        jobs: list[Callable[[], object]] = [
            vector.copy,
            partial(codec.encode, vector),
            partial(codec.decode, message, size),
        ]
        # Taking turns exposes all three to the same load on the machine.
        turns = [[timeit.timeit(job, number=1) for job in jobs] for _ in range(repeats + 1)]
        copy, encode, decode = np.min(turns[1:], axis=0).tolist()
        seconds = {"copy_seconds": copy, "encode_seconds": encode, "decode_seconds": decode}
        rows.append(
            {
                "codec": name,
                "bits_per_entry": 8 * len(message) / size,
                **seconds,
                "copies": (encode + decode) / copy,
            }
        )

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(CODECS), [row["copies"] for row in rows]), fmt="%.0f", padding=2)
    axes.set(xlabel="Time to encode and decode (copies of the vector)", title=f"{size:,} float32 entries")
    figure.savefig(out / "codec_speed.png", dpi=150)
    return [write_csv(out / "codec_speed.csv", rows), out / "codec_speed.png"]
