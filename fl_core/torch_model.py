"""Any ``torch.nn.Module`` as a model. Only this module needs the ``torch`` extra."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable

import numpy as np

from fl_core.arrays import FloatArray
from fl_core.tasks.data import Dataset, Features, Labels
from fl_core.tasks.losses import cross_entropy

try:
    import torch
    from torch import Tensor, nn
    from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "PyTorch models need: pip install 'fl-powerctl[torch]'", name="torch"
    ) from error

# Small enough for a convolution's output to stay in the processor's cache.
_CHUNK = 128
# What PyTorch raises for inputs of the wrong type or shape.
_MISFIT = (RuntimeError, TypeError, ValueError, IndexError, AssertionError)


class TorchModel:
    """Trains a copy of a module that maps a batch of samples to logits or targets, from its present weights.

    The weights are the parameters that require a gradient, and then the statistics: the buffers that
    training changes, such as batch normalization's. Nothing else is trained or sent.

    :param loss: Takes the module's outputs and the labels, as PyTorch's losses do. Cross-entropy by default,
        and the mean squared error for a regression.
    """

    #: Makes AdaGrad the default optimizer.
    deep = True

    def __init__(self, module: nn.Module, loss: Callable[[Tensor, Tensor], Tensor] | None = None) -> None:
        if not isinstance(module, nn.Module):
            raise ValueError(f"TorchModel takes a torch.nn.Module, not {module!r}")
        if loss is not None and (isinstance(loss, type) or not callable(loss)):
            raise ValueError(
                f"loss must be a function of outputs and labels, such as nn.L1Loss(), not {loss!r}"
            )
        self._module, self._loss = copy.deepcopy(module), loss
        self._trained = [parameter for parameter in self._module.parameters() if parameter.requires_grad]
        if not self._trained:
            raise ValueError("the module has no parameter to train")
        self._initial = _flatten(self._trained)
        self._buffers = {name: buffer.clone() for name, buffer in self._module.named_buffers()}
        norms = {name: part for name, part in self._module.named_modules() if isinstance(part, _NormBase)}
        self._batch_norms = [norm for norm in norms.values() if isinstance(norm, _BatchNorm)]
        self._frozen = [
            norm
            for norm in norms.values()
            if (module.training and not norm.training) or (norm.affine and not _has_trained(norm))
        ]
        self._start_training()
        self._measured = [
            name
            for prefix, norm in norms.items()
            for name, buffer in norm.named_buffers(prefix)
            # Only a plain mean, which has no momentum, depends on the count of batches.
            if norm.training and (buffer.is_floating_point() or norm.momentum is None)
        ]
        self._rng = np.random.default_rng(0)
        self._regression = self._one_hot = False
        self._input_types: dict[str, torch.dtype] = {}

    @property
    def statistics(self) -> int:
        """How many entries at the end of the weights are statistics."""
        return sum(_real(self._buffers[name]).numel() for name in self._measured)

    def initial(self, data: Dataset, rng: np.random.Generator) -> FloatArray:
        self._rng, self._regression = rng, data.task == "regression"
        # With as many samples as outputs, a loss would broadcast labels that don't fit it.
        rows = np.arange(3 if data.outputs == 2 else 2) % len(data.labels)
        features, labels = data.features[rows], data.labels[rows]
        outputs = self._outputs(self._start(), features)
        width = outputs[0].numel()
        binary = width == 1 and data.outputs == 2 and self._loss is not None
        fits = (
            width == data.outputs
            if self._regression
            else binary or (outputs.ndim == 2 and width >= data.outputs)
        )
        if not fits or outputs.is_complex():
            wanted = f"{data.outputs} {'targets' if self._regression else 'classes'}"
            raise ValueError(
                f"the module gives {outputs.dtype} outputs of shape {tuple(outputs.shape[1:])} for {wanted}"
            )
        self._choose_labels(outputs, labels)
        self._train_on(self._start(), features, seed=0)
        self._measured += [
            name
            for name, first in self._buffers.items()
            if name not in self._measured
            and not name.endswith("num_batches_tracked")
            and not torch.allclose(self._module.get_buffer(name), first, rtol=0, atol=0, equal_nan=True)
        ]
        return self._start()

    def learning_rate(self, data: Dataset) -> float:
        return 0.05

    def module(self, weights: FloatArray) -> nn.Module:
        """A new module with these weights and statistics, such as a run's, in evaluation mode."""
        self._load(weights)
        return copy.deepcopy(self._module).eval()

    def scores(self, weights: FloatArray, features: Features) -> Features:
        outputs = self._outputs(weights, features).reshape(len(features), -1)
        scores: Features = outputs.double().cpu().numpy()
        if scores.shape[1] > 1 or self._regression:
            return scores
        # One output decides between two classes: a logit at 0, and anything else between the labels 0 and 1.
        logit = self._loss_turns_at_zero(outputs)
        return np.column_stack([np.full(len(scores), 0.0 if logit else 0.5), scores])

    def loss(self, weights: FloatArray, features: Features, labels: Labels) -> float:
        if self._loss is None and not self._regression:
            return cross_entropy(self.scores(weights, features), labels)
        return float(self._objective(self._outputs(weights, features), labels))

    def gradient(self, weights: FloatArray, features: Features, labels: Labels) -> FloatArray:
        loss = self._objective(self._train_on(weights, features, int(self._rng.integers(2**63))), labels)
        gradient = _flatten(torch.autograd.grad(loss, self._trained, materialize_grads=True))
        if not self._measured:
            return gradient
        reached = _flatten(map(self._module.get_buffer, self._measured))
        return np.concatenate([gradient, weights[len(gradient) :] - reached])

    def _start(self) -> FloatArray:
        return np.concatenate([self._initial, *(_flatten([self._buffers[name]]) for name in self._measured)])

    def _start_training(self) -> None:
        self._module.train()
        for norm in self._frozen:
            norm.eval()

    def _train_on(self, weights: FloatArray, features: Features, seed: int) -> Tensor:
        inputs = self._inputs(features)
        self._load(weights)
        self._start_training()
        # One sample has no variance of its own, so it is normalized with the running statistics.
        for norm in self._batch_norms if len(features) == 1 else []:
            norm.eval()
        # Dropout follows the run's seed, and the caller's own generator is left as it was.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._call(inputs)

    def _outputs(self, weights: FloatArray, features: Features) -> Tensor:
        self._load(weights)
        self._module.eval()
        # Interleaved chunks give a mix of classes to a batch normalization that keeps no statistics.
        chunks = math.ceil(len(features) / _CHUNK)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            parts = [self._call(self._inputs(features[first::chunks])) for first in range(chunks)]
        order = np.argsort(np.arange(len(features)) % chunks, kind="stable")
        return torch.cat(parts)[torch.from_numpy(np.argsort(order))]

    def _call(self, inputs: Tensor) -> Tensor:
        # A batch normalization that keeps no statistics fails on one sample.
        twice = len(inputs) == 1 and not all(norm.track_running_stats for norm in self._batch_norms)
        outputs = self._module(torch.cat([inputs, inputs]) if twice else inputs)
        if not isinstance(outputs, Tensor):
            raise ValueError(f"it must return one tensor, not a {type(outputs).__name__}")
        # A module that ends in squeeze() drops the batch's axis from a single sample.
        if len(inputs) == 1 and not twice and outputs.shape[:1] != (1,):
            outputs = outputs[None]
        return outputs[: len(inputs)]

    def _inputs(self, features: Features) -> Tensor:
        """The samples in the first type that the module takes: whole numbers stay so for an embedding."""
        kind, first = features.dtype.kind, self._trained[0]
        if kind not in self._input_types:
            self._module.eval()
            errors = []
            for dtype in [torch.int64] * (kind in "iu") + [first.dtype, first.dtype.to_real()]:
                try:
                    with torch.no_grad(), torch.random.fork_rng(devices=[]):
                        self._call(torch.tensor(features[:2], dtype=dtype, device=first.device))
                except _MISFIT as error:
                    errors.append(error)
                else:
                    self._input_types[kind] = dtype
                    break
            else:
                causes = "; ".join(dict.fromkeys(map(str, errors)))
                raise ValueError(
                    f"the module can't take samples of shape {features.shape[1:]} and type {features.dtype}: "
                    + causes
                ) from errors[0]
        return torch.tensor(features, dtype=self._input_types[kind], device=first.device)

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
            except _MISFIT as error:
                errors.append(error)
            else:
                return
        raise ValueError(f"the loss can't take the module's outputs and the labels: {errors[0]}") from errors[
            0
        ]

    def _loss_turns_at_zero(self, outputs: Tensor) -> bool:
        """Whether an output of zero costs the same under either class."""
        zero = torch.zeros_like(outputs[:1])
        return bool(torch.isclose(*(self._objective(zero, np.array([label])) for label in (0, 1))))

    def _load(self, weights: FloatArray) -> None:
        tensors = [*self._trained, *map(self._module.get_buffer, self._measured)]
        sizes = [_real(tensor).numel() for tensor in tensors]
        if np.shape(weights) != (sum(sizes),):
            raise ValueError(f"the module has {sum(sizes)} weights and statistics, not {np.shape(weights)}")
        with torch.no_grad():
            # No buffer may carry anything from one user to the next without being sent.
            for name, first in self._buffers.items():
                self._module.get_buffer(name).copy_(first)
            for tensor, part in zip(map(_real, tensors), torch.as_tensor(weights).split(sizes), strict=True):
                tensor.copy_((part if tensor.is_floating_point() else part.round()).view(tensor.shape))


def _has_trained(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _real(tensor: Tensor) -> Tensor:
    """A view in which a complex number is two real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _flatten(tensors: Iterable[Tensor]) -> FloatArray:
    parts = [_real(tensor.detach().to_dense()).reshape(-1) for tensor in tensors]
    return torch.cat(parts).double().cpu().numpy()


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
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * ((height - 2) // 2) * ((width - 2) // 2), 64),
            nn.ReLU(),
            nn.Linear(64, data.outputs),
        )
    # PyTorch's pooling on a CPU is vectorized only over channels that are adjacent in memory.
    return TorchModel(module.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
