"""The options of `powerctl train` that say what is learned, and by which steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from powerctl.cli.train_options import built, given, one_of, only_for

if TYPE_CHECKING:
    from fl_core import Dataset, Model, Optimizer, Scheme


@dataclass(frozen=True)
class Samples:
    data: Annotated[str, Option(help="digits, a folder of IDX files, an .npz file or a .csv table.")] = (
        "digits"
    )
    task: Annotated[str | None, Option(help="classification or regression.  [default: classification]")] = (
        None
    )
    label_column: Annotated[
        str | None, Option(help="The table's column to predict.  [default: label, target, class or y]")
    ] = None
    user_column: Annotated[str | None, Option(help="The table's column that names each row's user.")] = None
    ignore_column: Annotated[
        list[str] | None, Option(help="A column of the table that is no feature. May be repeated.")
    ] = None
    split: Annotated[
        str | None, Option(help="iid, sorted (by label), dirichlet or scarce.  [default: iid]")
    ] = None
    concentration: Annotated[float | None, Option(help="Of the Dirichlet split.  [default: 0.5]")] = None

    def settings(self, labels: Sequence[str] | None) -> tuple[dict[str, Any], Sequence[str] | None]:
        """Keywords for `fl_core.train`, and the users' names. `labels` are those of the gain file."""
        import fl_core as fl

        only_for("data without --user-column", self.user_column is None, self, "split")
        if self.split is not None:
            one_of("split", self.split, ["iid", "sorted", "dirichlet", "scarce"])
        task: Any = self.task and one_of("task", self.task, ["classification", "regression"])
        skewed = fl.Dirichlet(
            **only_for("--split dirichlet", self.split == "dirichlet", self, "concentration")
        )
        data = fl.load_data(
            self.data,
            task=task,
            label=self.label_column,
            owner=self.user_column,
            ignore=self.ignore_column or (),
        )
        if data.owners is None:
            return {"data": data, "split": skewed if self.split == "dirichlet" else self.split}, labels
        names = [str(owner) for owner in np.unique(data.owners)]
        # A gain file that names the same users gives each their own channel.
        if labels and set(labels) & set(names):
            if strays := set(labels) ^ set(names):
                raise ValueError(
                    f"the user {min(strays)!r} is in only one of the gain file and the training rows"
                )
            names = list(labels)
        owners = data.owners.astype(str)
        return {"data": data, "split": [np.flatnonzero(owners == name) for name in names]}, names


@dataclass(frozen=True)
class Learning:
    model: Annotated[
        str | None, Option(help="logistic, mlp or cnn (needs PyTorch).  [default: logistic for fedavg]")
    ] = None
    hidden: Annotated[
        str | None,
        Option(metavar="SIZES", help="For mlp: each hidden layer's size, as in 64,32.  [default: 32]"),
    ] = None
    optimizer: Annotated[
        str | None, Option(help="sgd, adagrad, adadelta or gd.  [default: adagrad for cnn; else sgd]")
    ] = None
    learning_rate: Annotated[float | None, Option(help="[default: suited to the model and data]")] = None
    steps: Annotated[
        int | None, Option(help="Local steps in a round.  [default: 5 for fedavg, else 20; 1 for gd]")
    ] = None
    batch: Annotated[int | None, Option(help="Samples in a local step.  [default: 32]")] = None
    max_steps: Annotated[int | None, Option(help="Let the local steps adapt, up to this many.")] = None
    momentum: Annotated[float | None, Option(help="Of the local steps.")] = None
    proximal: Annotated[
        float | None, Option(help="FedProx's weight on the distance from the server's model.")
    ] = None
    server: Annotated[str | None, Option(help="The server's step: sgd or adam.  [default: sgd]")] = None
    server_rate: Annotated[float | None, Option(help="The server's learning rate.  [default: 1 for sgd]")] = (
        None
    )
    computation: Annotated[bool, Option("--computation", help="Charge for local training too.")] = False
    cycles: Annotated[float | None, Option(help="Processor cycles for a sample.  [default: 20000]")] = None
    capacitance: Annotated[float | None, Option(help="The processor's, in farads.  [default: 1e-28]")] = None

    def settings(self, scheme: Any, data: "Dataset", seed: int) -> dict[str, Any]:
        """Keywords for `fl_core.train`. What the user left out is None, so that the scheme decides."""
        import fl_core as fl

        model, server = self._model(scheme, data, seed), None
        if only_for("--scheme fedavg", "server" in scheme.takes, self, "server", "server_rate"):
            adam = one_of("server", self.server or "sgd", ["sgd", "adam"]) == "adam"
            kind = fl.ServerAdam if adam else fl.ServerSGD
            server = built("server_rate", kind, self.server_rate) or kind()
        processor = only_for("--computation", self.computation, self, "cycles", "capacitance")
        return {
            "scheme": replace(
                scheme, **{name: own for name, own in self._steps().items() if name in vars(scheme)}
            ),
            "model": model,
            "optimizer": self._optimizer(scheme, model or scheme.default_model()),
            "server": server,
            "computation": fl.Computation(**processor) if self.computation else None,
        }

    def _model(self, scheme: "Scheme", data: "Dataset", seed: int) -> "Model | None":
        import fl_core as fl

        only_for("--model mlp", self.model in ("mlp", None), self, "hidden")
        if self.hidden is not None:
            sizes = [size.strip() for size in self.hidden.split(",")]
            if not all(size.isdecimal() for size in sizes):
                raise ValueError(f"--hidden is {self.hidden!r}; give whole numbers with commas between")
            return fl.MLP(tuple(map(int, sizes)))
        if self.model is None or (self.model == "mlp" and isinstance(scheme.default_model(), fl.MLP)):
            return None
        if one_of("model", self.model, ["logistic", "mlp", "cnn"]) != "cnn":
            return fl.MLP() if self.model == "mlp" else fl.Logistic()
        try:
            from fl_core.torch_model import small_cnn
        except ModuleNotFoundError as error:
            raise ValueError(str(error)) from error
        return small_cnn(data, seed)

    def _steps(self) -> dict[str, Any]:
        """The options of the local steps. One that names a field of the scheme is the scheme's."""
        return given(self, "learning_rate", "steps", "batch", "max_steps", "momentum", "proximal")

    def _optimizer(self, scheme: "Scheme", model: "Model") -> "Optimizer | None":
        import fl_core as fl
        from fl_core.schemes.supervised import LOCAL_STEPS
        from fl_core.tasks.optimizers import default_optimizer

        kinds: dict[str, type[fl.Optimizer]] = {
            "sgd": fl.SGD,
            "adagrad": fl.AdaGrad,
            "adadelta": fl.AdaDelta,
            "gd": fl.GradientDescent,
        }
        minibatch = self.optimizer != "gd"
        only_for("--optimizer sgd, adagrad or adadelta; gd takes the whole shard", minibatch, self, "batch")
        changes = {name: value for name, value in self._steps().items() if name not in vars(scheme)}
        stepping = "a scheme with local steps; in split learning a round is one plain step"
        if not only_for(stepping, "optimizer" in scheme.takes, self, "optimizer", *changes):
            return None
        if minibatch and not isinstance(scheme, fl.FedAvg):
            changes.setdefault("steps", LOCAL_STEPS)
        if self.optimizer is None:
            return default_optimizer(model)(**changes)
        return kinds[one_of("optimizer", self.optimizer, kinds)](**changes)
