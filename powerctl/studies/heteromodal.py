"""mmWave power predicted from past power and two cameras (Park et al., Figure 14)."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fl_core import Heteromodal
from powerctl.links import OfdmaLink
from powerctl.studies._trials import Trials
from powerctl.tables import track

VARIANTS = {
    "Heteromodal": Heteromodal(),
    "Power alone": Heteromodal(cameras=""),
    "Power and camera A": Heteromodal(cameras="A"),
    "Power and camera B": Heteromodal(cameras="B"),
    "Cameras without power": Heteromodal(use_power=False),
    "Interpolated at the camera": Heteromodal(interpolate="camera"),
    "Not interpolated": Heteromodal(interpolate="none"),
    "Features concatenated": Heteromodal(fuse="concatenate"),
}
_TRACED = ("Heteromodal", "Power alone")
_TRACED_SAMPLES = 300


def run(out: Path, *, seed: int = 0, seeds: int = 3, steps: int = 1500) -> list[Path]:
    """Train each variant on an OFDMA cell. A seed sets the scene, the initial weights and the cell."""
    trials, times = Trials(seed, seeds), np.arange(_TRACED_SAMPLES) / 10
    figure = Figure(figsize=(12, 8), layout="constrained")
    panels = figure.subplot_mosaic([["trace", "trace"], ["rmse", "bits"]])
    for name, variant in track(list(VARIANTS.items()), "Training"):
        for one in trials.seeds:
            forecast = replace(variant, steps=steps).train(link=OfdmaLink(), evaluate_every=steps, seed=one)
            costs = {"seconds": forecast.run.latency, "joules": forecast.run.energy}
            trials.add({"method": name}, one, rmse=forecast.rmse, bits=forecast.bits_per_sample, **costs)
            if one == seed and name in _TRACED:
                panels["trace"].plot(times, forecast.predictions[:_TRACED_SAMPLES], label=name)
                truth = forecast.targets[:_TRACED_SAMPLES]

    panels["trace"].plot(times, truth, "k", linewidth=0.8, label="True power")
    panels["trace"].set(
        title=f"Predictions 500 ms ahead, seed {seed}", xlabel="Time (s)", ylabel="Power (dB)"
    )
    panels["trace"].margins(y=0.15)
    panels["trace"].legend(loc="upper center", ncols=3)
    trials.bars(panels["rmse"], "rmse", "{:.2f}")
    panels["rmse"].set(title=f"Error: means of {seeds} seeds, and each seed", xlabel="RMSE (dB)")
    trials.bars(panels["bits"], "bits", "{:.0f}")
    panels["bits"].set(title="Uploads", xlabel="Bits per prediction")
    figure.savefig(out / "heteromodal.png", dpi=150)
    return [*trials.write(out, "heteromodal"), out / "heteromodal.png"]
