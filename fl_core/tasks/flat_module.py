"""A PyTorch module as a function of one flat vector: its trained parameters, and then its statistics."""

import copy
import math
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from fl_core.arrays import FloatArray, IntArray
from fl_core.tasks.data import Features

# Small enough for a convolution's output to stay in the processor's cache.
_CHUNK = 128
#: What PyTorch raises for inputs of the wrong type or shape.
MISFIT = (RuntimeError, TypeError, ValueError, IndexError, AssertionError)


class FlatModule:
    """Holds a copy of the module. Every call sets all that can change in it, so no call affects the next."""

    def __init__(self, module: nn.Module) -> None:
        self._module = copy.deepcopy(module)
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
        self._input_types: dict[str, torch.dtype] = {}

    @property
    def statistics(self) -> int:
        """How many entries at the end of the weights are statistics."""
        return sum(_real(self._buffers[name]).numel() for name in self._measured)

    def start(self) -> FloatArray:
        return np.concatenate([self._initial, *(_flatten([self._buffers[name]]) for name in self._measured)])

    def settings(self) -> list[object]:
        frozen = [_flatten([one]) for one in self._module.parameters() if not one.requires_grad]
        buffers = [_flatten([buffer]) for buffer in self._buffers.values()]
        layers = [(type(part).__name__, part.extra_repr()) for part in self._module.modules()]
        return [layers, self._initial, frozen, buffers, self._measured]

    def find_statistics(self, features: Features) -> None:
        """Count among the statistics any other buffer that training on these samples changes."""
        self.training_outputs(self.start(), features, seed=0)
        self._measured += [
            name
            for name, first in self._buffers.items()
            if name not in self._measured
            and not name.endswith("num_batches_tracked")
            and not torch.allclose(self._module.get_buffer(name), first, rtol=0, atol=0, equal_nan=True)
        ]

    def outer_layers(self, features: Features) -> tuple[IntArray | None, IntArray | None]:
        """Where the weights are of the linear layers that take the samples and that give the outputs.

        Each is None if there is no such layer, and otherwise a row per input and then a row of biases.
        """
        sizes = np.cumsum([0] + [_real(parameter).numel() for parameter in self._trained])
        starts = {id(parameter): int(start) for parameter, start in zip(self._trained, sizes, strict=False)}
        calls: list[tuple[nn.Linear, Tensor, Tensor]] = []

        def note(layer: nn.Linear, inputs: tuple[Tensor, ...], outputs: Tensor) -> None:
            if inputs and {id(layer.weight), id(layer.bias)} <= starts.keys() and not outputs.is_complex():
                calls.append((layer, inputs[0].clone(), outputs.clone()))

        def places(layer: nn.Linear) -> IntArray:
            weights = starts[id(layer.weight)] + np.arange(layer.weight.numel()).reshape(layer.weight.shape)
            return np.vstack([weights.T, starts[id(layer.bias)] + np.arange(layer.out_features)])

        samples = self._inputs(features).flatten(1)
        linears = [part for part in self._module.modules() if isinstance(part, nn.Linear)]
        with ExitStack() as hooks:
            for layer in linears:
                hooks.enter_context(layer.register_forward_hook(note))
            answers = self.outputs(self.start(), features).reshape(len(features), -1)
        first = (places(layer) for layer, inputs, _ in calls if torch.equal(inputs, samples.to(inputs.dtype)))
        last = (places(layer) for layer, _, outputs in calls if torch.equal(outputs, answers))
        return next(first, None), next(last, None)

    def copy(self, weights: FloatArray) -> nn.Module:
        self._load(weights)
        return copy.deepcopy(self._module).eval()

    def training_outputs(self, weights: FloatArray, features: Features, seed: int) -> Tensor:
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

    def outputs(self, weights: FloatArray, features: Features) -> Tensor:
        self._load(weights)
        self._module.eval()
        # Interleaved chunks give a mix of classes to a batch normalization that keeps no statistics.
        chunks = math.ceil(len(features) / _CHUNK)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            part = self._call(self._inputs(features[::chunks]))
            # Kept as a list, the small results would pin each chunk's large scratch memory in the heap.
            outputs = part.new_empty((len(features), *part.shape[1:]))
            outputs[::chunks] = part
            for first in range(1, chunks):
                outputs[first::chunks] = self._call(self._inputs(features[first::chunks]))
        return outputs

    def gradient(self, loss: Tensor, weights: FloatArray) -> FloatArray:
        """For a loss of the last `training_outputs`. It ends with that call's fall in the statistics."""
        gradient = _flatten(torch.autograd.grad(loss, self._trained, materialize_grads=True))
        if not self._measured:
            return gradient
        reached = _flatten(map(self._module.get_buffer, self._measured))
        return np.concatenate([gradient, weights[len(gradient) :] - reached])

    def _start_training(self) -> None:
        self._module.train()
        for norm in self._frozen:
            norm.eval()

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
                except MISFIT as error:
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

    def _load(self, weights: FloatArray) -> None:
        tensors = [*self._trained, *map(self._module.get_buffer, self._measured)]
        sizes = [_real(tensor).numel() for tensor in tensors]
        if np.shape(weights) != (sum(sizes),):
            raise ValueError(f"the module has {sum(sizes)} weights and statistics, not {np.shape(weights)}")
        with torch.no_grad():
            # No buffer may carry anything from one user to the next without being sent.
            for name, first in self._buffers.items():
                self._module.get_buffer(name).copy_(first)
            for tensor, part in zip(
                map(_real, tensors), torch.split(torch.as_tensor(weights), sizes), strict=True
            ):
                tensor.copy_((part if tensor.is_floating_point() else part.round()).view(tensor.shape))


def _has_trained(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _real(tensor: Tensor) -> Tensor:
    """A view in which a complex number is two real ones."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _flatten(tensors: Iterable[Tensor]) -> FloatArray:
    parts = [_real(tensor.detach().to_dense()).reshape(-1) for tensor in tensors]
    return torch.cat(parts).double().cpu().numpy()
