"""Codecs against power policies under a latency budget. After Mahmoudi (2025), Table 5.7."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fl_core as fl
from powerctl.studies._codec_grid import MEASURES, median, model_size, run_grid
from powerctl.tables import write_csv

CODECS = {
    "laq": fl.Uniform(4),
    "top-q": fl.TopQ(0.01),
    "aquila": fl.Aquila(),
    "mixed": fl.MixedResolution(4, 0.4),
}
POLICIES = ["min-max-latency", "max-min-efficiency", "max-sum-rate"]
# The thesis allows 3 s for its CNN on CIFAR-10. Upload time is proportional to the model's size.
SECONDS_PER_WEIGHT = 3 / 462_410


def run(
    out: Path, *, seed: int = 0, data: str = "digits", seeds: int = 3, users: int = 40, scale: float = 1.0
) -> list[Path]:
    """Train an MLP by local AdaGrad until the latency budget, times `scale`, is spent."""
    dataset = fl.load_data(data)
    latency = scale * SECONDS_PER_WEIGHT * model_size(dataset)
    rows = run_grid(
        dataset,
        users=users,
        optimizer=fl.AdaGrad(),
        codecs=CODECS,
        policies=POLICIES,
        budgets=[fl.Budget(latency=latency)],
        seeds=range(seed, seed + seeds),
    )

    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (measure, label) in zip(figure.subplots(1, 2), MEASURES.items(), strict=True):
        for offset, policy in enumerate(POLICIES, start=-1):
            heights = [median(rows, measure, codec=codec, policy=policy) for codec in CODECS]
            axes.bar_label(
                axes.bar(np.arange(len(CODECS)) + 0.28 * offset, heights, 0.28, label=policy), fmt="%.0f"
            )
        axes.set(
            xticks=range(len(CODECS)), xticklabels=list(CODECS), xlabel="Codec", ylabel=label, ymargin=0.1
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(POLICIES))
    figure.suptitle(f"What {latency * 1e3:.3g} ms buy: {users} users, medians of {seeds} drops")
    figure.savefig(out / "straggler.png", dpi=150)
    return [write_csv(out / "straggler.csv", rows), out / "straggler.png"]
