"""The options of `powerctl train` that say how updates are sent, who sends, and when to stop.

An option that only some choices use defaults to None, so that it can be refused when it would be ignored.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from powerctl.cli.options import flag, numbers

if TYPE_CHECKING:
    from fl_core import Budget, Codec, Scheme

Part = TypeVar("Part")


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


def built(option: str, kind: Callable[..., Part], value: object, **others: Any) -> Part | None:
    """`kind(value)`, if the option is given. An error names the option, as its argument has another name."""
    try:
        return None if value is None else kind(value, **others)
    except ValueError as error:
        raise ValueError(f"{flag(option)}: {error}") from None


@dataclass(frozen=True)
class Compression:
    codec: Annotated[
        str | None,
        Option(help="float32, laq, aquila, top-q, mixed, emq or fitted.  [default: emq; laq with --bits]"),
    ] = None
    bits: Annotated[
        str | None,
        Option(
            help="Bits per entry. For laq a width, alaq or planned; for mixed a width; for fitted any "
            "amount, such as 0.1.  [default: 4; 10 for mixed; for fitted, planned on the budgets]"
        ),
    ] = None
    fraction: Annotated[float | None, Option(help="The share that top-q keeps.  [default: 0.05]")] = None
    threshold: Annotated[
        float | None, Option(help="For mixed: the share of the peak that counts as large.  [default: 0.2]")
    ] = None
    skip: Annotated[bool, Option("--skip", help="For laq and aquila: skip small innovations.")] = False
    error_feedback: Annotated[
        bool | None,
        Option(
            "--error-feedback/--no-error-feedback",
            help="Send later what the codec drops.  [default: on for emq, top-q and fitted]",
            show_default=False,
        ),
    ] = None
    warmup: Annotated[int | None, Option(help="For alaq: rounds at 32 bits.  [default: by the loss]")] = None
    plan_backend: Annotated[str | None, Option(help="The backend that plans bits.  [default: native]")] = None

    def settings(self, scheme: "Scheme", budget: "Budget") -> dict[str, Any]:
        """Keywords for `fl_core.train`."""
        import fl_core as fl
        from powerctl import links

        if "codec" not in scheme.takes:
            only_for("--scheme fedavg; the others send no model updates", False, self, *vars(self))
            if self.error_feedback is False:
                raise ValueError("--no-error-feedback only applies to --scheme fedavg")
            return {}
        # Only fitted takes a part of a bit.
        name = self.codec or ("emq" if self.bits is None else "fitted" if "." in self.bits else "laq")
        one_of("codec", name, ["float32", "laq", "aquila", "top-q", "mixed", "emq", "fitted"])
        sized, innovation = name in ("laq", "mixed", "fitted"), name in ("laq", "aquila")
        only_for(f"--codec laq, mixed or fitted; {name} has no width to set", sized, self, "bits")
        only_for("--codec top-q", name == "top-q", self, "fraction")
        only_for("--codec mixed", name == "mixed", self, "threshold")
        only_for("--codec laq or aquila", innovation, self, "skip")
        only_for(
            f"the other codecs; {name} already resends its errors", not innovation, self, "error_feedback"
        )
        warmup = only_for("--bits alaq", self.bits == "alaq", self, "warmup")
        spends = any(limit is not None for limit in (budget.energy, budget.latency, budget.batteries))
        planned = self.bits == "planned" or (name == "fitted" and self.bits is None and spends)
        only_for("--bits planned, or --codec fitted with a budget", planned, self, "plan_backend")
        feedback = {True: fl.ErrorFeedback(), False: fl.Direct(), None: None}[self.error_feedback]
        coding = fl.Innovation(self.skip) if innovation else feedback

        if name == "laq" and self.bits == "alaq":
            return {"bits": links.AlaqBits(**warmup), "coding": coding}
        if planned and name != "mixed":
            planner = links.PlannedBits if name == "laq" else links.JointPlan
            return {"bits": planner(backend=self.plan_backend or "native"), "coding": coding}
        return {"codec": self._fixed(name), "coding": coding}

    def _fixed(self, name: str) -> "Codec":
        import fl_core as fl

        if name == "fitted":
            if self.bits is None:
                raise ValueError(
                    "--codec fitted plans on --energy-budget, --latency-budget or --batteries. "
                    "Give one of them, or a fixed allowance such as --bits 0.1"
                )
            try:
                allowance = float(self.bits)
            except ValueError:
                raise ValueError(f"--bits is {self.bits!r}; for fitted, give a number or planned") from None
            return fl.Fitted(allowance)
        if self.bits is not None and not self.bits.isdecimal():
            raise ValueError(
                f"--bits is {self.bits!r}; give a whole number or, for --codec laq, alaq or planned. "
                "Only --codec fitted takes a part of a bit"
            )
        if name == "laq":
            return fl.Uniform(int(self.bits or 4))
        if name == "mixed":
            return fl.MixedResolution(int(self.bits or 10), 0.2 if self.threshold is None else self.threshold)
        if name == "top-q":
            return fl.TopQ(0.05 if self.fraction is None else self.fraction)
        return {"float32": fl.Float32(), "aquila": fl.Aquila(), "emq": fl.EMQ()}[name]


@dataclass(frozen=True)
class Stopping:
    energy_budget: Annotated[float | None, Option(help="Joules for the whole run, over all users.")] = None
    latency_budget: Annotated[float | None, Option(help="Seconds for the whole run.")] = None
    batteries: Annotated[
        str | None, Option(metavar="VALUES", help="Joules, per user. Whoever runs out leaves.")
    ] = None
    rounds: Annotated[
        int | None, Option(help="The most rounds to run.  [default: for fedavg, 50 without a budget]")
    ] = None
    stop: Annotated[str | None, Option(help="causal: stop when rounds are no longer worth their cost.")] = (
        None
    )
    beta: Annotated[
        float | None, Option(help="The weight of the cost; 1 - beta weighs the loss.  [default: 0.5]")
    ] = None
    window: Annotated[int | None, Option(help="Rounds that the stop rule looks back.  [default: 10]")] = None
    cost: Annotated[str | None, Option(help="latency or energy.  [default: latency]")] = None
    sample: Annotated[float | None, Option(help="The share of the users that train in each round.")] = None
    arrivals: Annotated[int | None, Option(help="Close each round at this many uploads.")] = None
    patience: Annotated[
        int | None, Option(help="Wait for a user left out of this many rounds in a row.  [default: 10]")
    ] = None

    def settings(self, names: Sequence[str] | None) -> dict[str, Any]:
        """Keywords for `fl_core.train`. A file of batteries is put in the order of the users' `names`."""
        import fl_core as fl

        causal = self.stop is not None and one_of("stop", self.stop, ["causal"]) == "causal"
        rule = only_for("--stop causal", causal, self, "beta", "window", "cost")
        patience = only_for("--arrivals", self.arrivals is not None, self, "patience")
        batteries = None if self.batteries is None else numbers("batteries", self.batteries, names)
        return {
            "budget": fl.Budget(self.energy_budget, self.latency_budget, self.rounds, batteries),
            "selection": built("sample", fl.Sample, self.sample),
            "stop": fl.CausalStop(rule.pop("beta", 0.5), **rule) if causal else None,
            "participation": built("arrivals", fl.FirstArrivals, self.arrivals, **patience),
        }
