"""Any ``torch.nn.Module`` as a model. This needs the ``torch`` extra."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from fl_core.arrays import FloatArray, IntArray
from fl_core.tasks.data import Dataset, Features, Labels
from fl_core.tasks.losses import cross_entropy

try:
    import torch
    from torch import Tensor, nn

    from fl_core.tasks.flat_module import MISFIT, FlatModule
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "PyTorch models need: pip install 'fl-powerctl[torch]'", name="torch"
    ) from error


class TorchModel:
    """Trains a copy of a module that maps a batch of samples to logits or targets, from its present weights.

    The weights are the parameters that require a gradient, and then the statistics: the buffers that
    training changes, such as batch normalization's. Nothing else is trained or sent.

    :param loss: Takes the module's outputs and the labels, as PyTorch's losses do. Cross-entropy by default,
        and the mean squared error for a regression.
    :param standardize: Whether linear first and last layers learn as if the features and targets were
        standardized. None does so where their scales need it, unless the module already suits the raw ones.
    """

    #: Makes AdaGrad the default optimizer.
    deep = True

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        standardize: bool | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise ValueError(f"TorchModel takes a torch.nn.Module, not {module!r}")
        if loss is not None and (isinstance(loss, type) or not callable(loss)):
            raise ValueError(
                f"loss must be a function of outputs and labels, such as nn.L1Loss(), not {loss!r}"
            )
        self._flat, self._loss, self.standardize = FlatModule(module), loss, standardize
        self._rng = np.random.default_rng(0)
        self._regression = self._one_hot = False

    @property
    def statistics(self) -> int:
        """How many entries at the end of the weights are statistics."""
        return self._flat.statistics

    def settings(self) -> list[object]:
        """What a checkpoint compares to know its own run."""
        if not isinstance(self._loss, nn.Module):
            return [self._flat, self.standardize, self._loss]
        parts = [
            [type(part), {name: value for name, value in vars(part).items() if np.isscalar(value)}]
            for part in self._loss.modules()
        ]
        tensors = [value.double().cpu().numpy() for value in self._loss.state_dict().values()]
        return [self._flat, self.standardize, parts, tensors]

    def initial(self, data: Dataset, rng: np.random.Generator) -> FloatArray:
        self._rng, self._regression = rng, data.task == "regression"
        rows = np.arange(2) % len(data.labels)
        outputs = self._flat.outputs(self._flat.start(), data.features[rows])
        width = outputs[0].numel()
        if self._regression:
            fits, wanted = width == data.outputs, "targets"
        else:
            binary = width == 1 and data.outputs == 2 and self._loss is not None
            fits, wanted = binary or (outputs.ndim == 2 and width >= data.outputs), "classes"
        if not fits or outputs.is_complex():
            given = f"{outputs.dtype} outputs of shape {tuple(outputs.shape[1:])}"
            raise ValueError(f"the module gives {given} for {data.outputs} {wanted}")
        # With as many samples as outputs, a loss would broadcast labels that don't fit it.
        probe = [0, 1, 0] if width == 2 else [0, 1]
        self._choose_labels(outputs[probe], data.labels[rows][probe])
        self._flat.find_statistics(data.features[rows])
        return self._flat.start()

    def learning_rate(self, data: Dataset) -> float:
        return 0.05

    def outer_layers(self, features: Features) -> tuple[IntArray | None, IntArray | None]:
        """The places in the weights of the layers that standardizing acts on."""
        return self._flat.outer_layers(features)

    def module(self, weights: FloatArray) -> nn.Module:
        """A new module with these weights and statistics, such as a run's, in evaluation mode."""
        return self._flat.copy(weights)

    def scores(self, weights: FloatArray, features: Features) -> Features:
        outputs = self._flat.outputs(weights, features)
        scores: Features = outputs.reshape(len(features), -1).double().cpu().numpy()
        if scores.shape[1] > 1 or self._regression:
            return scores
        return np.column_stack([np.full(len(scores), self._threshold(outputs[:1])), scores])

    def loss(self, weights: FloatArray, features: Features, labels: Labels) -> float:
        outputs = self._flat.outputs(weights, features)
        if self._loss is None and not self._regression:
            return cross_entropy(outputs.double().cpu().numpy(), labels)
        return float(self._objective(outputs, labels))

    def gradient(self, weights: FloatArray, features: Features, labels: Labels) -> FloatArray:
        outputs = self._flat.training_outputs(weights, features, int(self._rng.integers(2**63)))
        return self._flat.gradient(self._objective(outputs, labels), weights)

    def _objective(self, outputs: Tensor, labels: Labels) -> Tensor:
        targets = torch.tensor(labels, device=outputs.device)
        if self._regression or outputs[0].numel() == 1:
            # Targets of another shape would be broadcast against the outputs.
            last = targets if self._regression or targets.ndim == 1 else targets[:, -1]
            targets = last.reshape(outputs.shape).to(outputs.dtype)
        elif targets.ndim == 2 or self._one_hot:
            rows = targets if targets.ndim == 2 else nn.functional.one_hot(targets)
            targets = nn.functional.pad(rows, (0, outputs.shape[1] - rows.shape[1])).to(outputs.dtype)
        default = nn.functional.mse_loss if self._regression else nn.functional.cross_entropy
        return (self._loss or default)(outputs, targets).mean()

    def _choose_labels(self, outputs: Tensor, labels: Labels) -> None:
        """Give the loss one-hot rows if it doesn't take indices of classes."""
        errors = []
        for self._one_hot in (False, True):
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._objective(outputs, labels)
            except MISFIT as error:
                errors.append(error)
            else:
                return
        raise ValueError(f"the loss can't take the module's outputs and the labels: {errors[0]}")

    def _threshold(self, like: Tensor) -> float:
        """Where a single output turns to the second class: 0 for a logit, and 0.5 for a probability."""
        try:
            below, zero = (self._objective(torch.full_like(like, value), np.zeros(1)) for value in (-1, 0))
        except MISFIT:
            return 0.5
        return 0.0 if below < zero else 0.5


class _Pooling(nn.MaxPool2d):
    """2 × 2 pooling. PyTorch's also finds where each maximum lies, which only a gradient needs."""

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            return nn.functional.max_pool2d(images, 2)
        rows = torch.maximum(images[:, :, :-1:2], images[:, :, 1::2])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


def small_cnn(data: Dataset, seed: int = 0) -> TorchModel:
    """The CNN of Mahmoudi (2025), section 5.4.2: 32 filters of 3 × 3, 2 × 2 pooling and 64 dense units.

    Samples are images of shape (height, width) or (channels, height, width), or flattened squares.
    """
    shape = data.features.shape[1:]
    if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
        shape = (math.isqrt(shape[0]),) * 2
    if len(shape) not in (2, 3) or min(shape[-2:]) < 4:
        raise ValueError(
            f"the CNN needs images of at least 4 × 4, channels first, not samples of shape {shape}"
        )
    channels, height, width = (1, *shape)[-3:]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = nn.Sequential(
            nn.Flatten(),
            nn.Unflatten(1, (channels, height, width)),
            nn.Conv2d(channels, 32, 3),
            # Pooling commutes with ReLU, and leaves it a quarter of the work.
            _Pooling(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * ((height - 2) // 2) * ((width - 2) // 2), 64),
            nn.ReLU(),
            nn.Linear(64, data.outputs),
        )
    # PyTorch's pooling on a CPU is vectorized only over channels that are adjacent in memory.
    return TorchModel(module.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
