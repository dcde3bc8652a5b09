"""The options of `powerctl train` that say what is learnt, how it is sent, and when to stop.

An option that only some choices use defaults to None, so that it can be refused when it would be ignored.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from powerctl.cli.options import flag


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"{flag(name)} is {value!r}. Choose from: {', '.join(choices)}")
    return value


def given(group: object, *names: str) -> dict[str, Any]:
    """Those of the named options that the user set."""
    values = {name: getattr(group, name) for name in names}
    return {name: value for name, value in values.items() if value is not None and value is not False}


def only_for(choice: str, applies: bool, group: object, *names: str) -> dict[str, Any]:
    """Like `given`, but refuse the options unless the choice that uses them was made."""
    values = given(group, *names)
    if values and not applies:
        raise ValueError(f"{flag(next(iter(values)))} only applies to {choice}")
    return values


@dataclass(frozen=True)
class Learning:
    data: Annotated[str, Option(help="digits, a folder of IDX files, or an .npz file.")] = "digits"
    split: Annotated[str, Option(help="iid, sorted (by label) or dirichlet.")] = "iid"
    concentration: Annotated[float | None, Option(help="Of the Dirichlet split.  [default: 0.5]")] = None
    model: Annotated[str, Option(help="logistic, mlp or cnn (needs PyTorch).")] = "logistic"
    optimizer: Annotated[
        str | None,
        Option(
            help="sgd, adagrad, adadelta or gd.  [default: gd for laq, aquila; adagrad for cnn; else sgd]"
        ),
    ] = None
    learning_rate: Annotated[float | None, Option(help="[default: suited to the model and data]")] = None
    steps: Annotated[int | None, Option(help="Local steps in a round.  [default: 5; 1 for gd]")] = None
    batch: Annotated[int | None, Option(help="Samples in a local step.  [default: 32]")] = None
    max_steps: Annotated[int | None, Option(help="Let the local steps adapt, up to this many.")] = None
    computation: Annotated[bool, Option("--computation", help="Charge for local training too.")] = False

    def settings(self, seed: int, *, innovation: bool) -> dict[str, Any]:
        """Keywords for `fl_core.train`."""
        import fl_core as fl
        from fl_core.tasks.optimizers import default_optimizer

        optimizers: dict[str, type[fl.Optimizer]] = {
            "sgd": fl.SGD,
            "adagrad": fl.AdaGrad,
            "adadelta": fl.AdaDelta,
            "gd": fl.GradientDescent,
        }
        if self.optimizer:
            one_of("optimizer", self.optimizer, optimizers)
        dirichlet = one_of("split", self.split, ["iid", "sorted", "dirichlet"]) == "dirichlet"
        skewed = fl.Dirichlet(**only_for("--split dirichlet", dirichlet, self, "concentration"))
        one_of("model", self.model, ["logistic", "mlp", "cnn"])
        data = fl.load_data(self.data)
        model: fl.Model = fl.MLP() if self.model == "mlp" else fl.Logistic()
        if self.model == "cnn":
            try:
                from fl_core.torch_model import small_cnn
            except ModuleNotFoundError as error:
                raise ValueError(str(error)) from error
            model = small_cnn(data, seed)
        kind = (
            optimizers[self.optimizer] if self.optimizer else default_optimizer(model, innovation=innovation)
        )
        minibatch = kind is not fl.GradientDescent
        batch = only_for(
            "--optimizer sgd, adagrad or adadelta; gd takes the whole shard", minibatch, self, "batch"
        )
        optimizer = kind(**batch, **given(self, "learning_rate", "steps", "max_steps"))
        return {
            "data": data,
            "split": skewed if dirichlet else self.split,
            "model": model,
            "optimizer": optimizer,
            "computation": fl.Computation() if self.computation else None,
        }


@dataclass(frozen=True)
class Compression:
    codec: Annotated[
        str | None, Option(help="float32, laq, aquila, top-q, mixed or emq.  [default: emq; laq with --bits]")
    ] = None
    bits: Annotated[
        str | None,
        Option(help="The width for laq or mixed; for laq also alaq or planned.  [default: 4; 10 for mixed]"),
    ] = None
    fraction: Annotated[float | None, Option(help="The share that top-q keeps.  [default: 0.05]")] = None
    threshold: Annotated[
        float | None, Option(help="For mixed: the share of the peak that counts as large.  [default: 0.2]")
    ] = None
    skip: Annotated[bool, Option("--skip", help="For laq and aquila: skip small innovations.")] = False
    error_feedback: Annotated[bool, Option("--error-feedback", help="Send later what the codec drops.")] = (
        False
    )
    warmup: Annotated[int | None, Option(help="For alaq: rounds at 32 bits.  [default: by the loss]")] = None
    plan_backend: Annotated[str | None, Option(help="The backend that plans bits.  [default: native]")] = None

    @property
    def name(self) -> str:
        return self.codec or ("emq" if self.bits is None else "laq")

    @property
    def innovation(self) -> bool:
        return self.name in ("laq", "aquila")

    def settings(self) -> dict[str, Any]:
        import fl_core as fl
        from powerctl.links import AlaqBits, PlannedBits

        name = one_of("codec", self.name, ["float32", "laq", "aquila", "top-q", "mixed", "emq"])
        only_for(f"--codec laq or mixed; {name} has no width to set", name in ("laq", "mixed"), self, "bits")
        sparse = only_for("--codec top-q", name == "top-q", self, "fraction")
        mixed = only_for("--codec mixed", name == "mixed", self, "threshold")
        only_for("--codec laq or aquila", self.innovation, self, "skip")
        only_for(
            f"the other codecs; {name} already resends its errors",
            not self.innovation,
            self,
            "error_feedback",
        )
        warmup = only_for("--bits alaq", self.bits == "alaq", self, "warmup")
        only_for("--bits planned", self.bits == "planned", self, "plan_backend")
        coding = (
            fl.Innovation(self.skip)
            if self.innovation
            else fl.ErrorFeedback()
            if self.error_feedback
            else None
        )

        if name == "laq" and self.bits in ("alaq", "planned"):
            policy = AlaqBits(**warmup) if self.bits == "alaq" else PlannedBits(self.plan_backend or "native")
            return {"bits": policy, "coding": coding}
        if self.bits is not None and not self.bits.isdecimal():
            raise ValueError(
                f"--bits is {self.bits!r}; give a whole number or, for --codec laq, alaq or planned"
            )
        codec: fl.Codec
        if name == "laq":
            codec = fl.Uniform(int(self.bits or 4))
        elif name == "mixed":
            codec = fl.MixedResolution(int(self.bits or 10), mixed.get("threshold", 0.2))
        elif name == "top-q":
            codec = fl.TopQ(sparse.get("fraction", 0.05))
        else:
            codec = {"float32": fl.Float32(), "aquila": fl.Aquila(), "emq": fl.EMQ()}[name]
        return {"codec": codec, "coding": coding}


@dataclass(frozen=True)
class Stopping:
    energy_budget: Annotated[float | None, Option(help="Joules for the whole run, over all users.")] = None
    latency_budget: Annotated[float | None, Option(help="Seconds for the whole run.")] = None
    rounds: Annotated[int | None, Option(help="The most rounds to run.  [default: 50 without a budget]")] = (
        None
    )
    stop: Annotated[str | None, Option(help="causal: stop when rounds are no longer worth their cost.")] = (
        None
    )
    beta: Annotated[
        float | None, Option(help="The weight of the cost; 1 - beta weighs the loss.  [default: 0.5]")
    ] = None
    window: Annotated[int | None, Option(help="Rounds that the stop rule looks back.  [default: 10]")] = None
    cost: Annotated[str | None, Option(help="latency or energy.  [default: latency]")] = None
    arrivals: Annotated[int | None, Option(help="Close each round at this many uploads.")] = None
    patience: Annotated[
        int | None, Option(help="Wait for a user left out of this many rounds in a row.  [default: 10]")
    ] = None

    def settings(self) -> dict[str, Any]:
        import fl_core as fl

        causal = self.stop is not None and one_of("stop", self.stop, ["causal"]) == "causal"
        rule = only_for("--stop causal", causal, self, "beta", "window", "cost")
        patience = only_for("--arrivals", self.arrivals is not None, self, "patience")
        return {
            "budget": fl.Budget(self.energy_budget, self.latency_budget, self.rounds),
            "stop": fl.CausalStop(rule.pop("beta", 0.5), **rule) if causal else None,
            "participation": None if self.arrivals is None else fl.FirstArrivals(self.arrivals, **patience),
        }
