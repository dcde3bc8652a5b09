"""Any ``torch.nn.Module`` as a model. Only this module needs the ``torch`` extra."""

import copy
import math

import numpy as np

from fl_core.arrays import FloatArray, IntArray
from fl_core.tasks.data import Dataset, Features
from fl_core.tasks.models import cross_entropy

try:
    import torch
    from torch import nn
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "PyTorch models need: pip install 'fl-powerctl[torch]'", name="torch"
    ) from error

# Small enough for a convolution's output to stay in the processor's cache.
_CHUNK = 128


class TorchModel:
    """Trains a copy of a module that maps a batch of samples to logits, from its present weights.

    Parameters that don't require a gradient are neither trained nor sent. Batch normalization uses each
    batch's own statistics: running ones would be knowledge that reaches the server without being paid for.
    """

    #: Makes AdaGrad the default optimizer.
    deep = True

    def __init__(self, module: nn.Module) -> None:
        self._module = copy.deepcopy(module)
        torch.func.replace_all_batch_norm_modules_(self._module)
        self._trained = [parameter for parameter in self._module.parameters() if parameter.requires_grad]
        if not self._trained:
            raise ValueError("the module has no parameter to train")
        self._initial = _flatten(self._trained)
        self._rng = np.random.default_rng(0)

    def initial(self, data: Dataset, rng: np.random.Generator) -> FloatArray:
        self._rng = rng
        try:
            shape = self.scores(self._initial, data.features[:2]).shape[1:]
        except RuntimeError as error:
            raise ValueError(
                f"the module can't take samples of shape {data.features.shape[1:]}: {error}"
            ) from error
        if len(shape) != 1 or shape[0] < len(data.classes):
            raise ValueError(f"the module gives logits of shape {shape} for {len(data.classes)} classes")
        return self._initial.copy()

    def learning_rate(self, data: Dataset) -> float:
        return 0.05

    def module(self, weights: FloatArray) -> nn.Module:
        """A new module with these weights, such as a run's, in evaluation mode."""
        self._load(weights)
        return copy.deepcopy(self._module).eval()

    def scores(self, weights: FloatArray, features: Features) -> Features:
        self._load(weights)
        self._module.eval()
        # Interleaved chunks give batch normalization a mix of classes even from sorted data.
        chunks = math.ceil(len(features) / _CHUNK)
        with torch.no_grad():
            parts = [self._module(self._tensor(features[first::chunks])) for first in range(chunks)]
        order = np.argsort(np.arange(len(features)) % chunks, kind="stable")
        scores: Features = torch.cat(parts).double().cpu().numpy()[np.argsort(order)]
        return scores

    def loss(self, weights: FloatArray, features: Features, labels: IntArray) -> float:
        return cross_entropy(self.scores(weights, features), labels)

    def gradient(self, weights: FloatArray, features: Features, labels: IntArray) -> FloatArray:
        self._load(weights)
        self._module.train()
        # Dropout follows the run's seed, and the caller's own generator is left as it was.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self._rng.integers(2**63)))
            logits = self._module(self._tensor(features))
        loss = nn.functional.cross_entropy(logits, torch.tensor(labels, device=logits.device))
        return _flatten(list(torch.autograd.grad(loss, self._trained, materialize_grads=True)))

    def _tensor(self, features: Features) -> torch.Tensor:
        return torch.tensor(features, dtype=self._trained[0].dtype, device=self._trained[0].device)

    def _load(self, weights: FloatArray) -> None:
        parts = torch.split(torch.as_tensor(weights), [parameter.numel() for parameter in self._trained])
        with torch.no_grad():
            for parameter, part in zip(self._trained, parts, strict=True):
                parameter.copy_(part.view(parameter.shape))


def _flatten(tensors: list[nn.Parameter] | list[torch.Tensor]) -> FloatArray:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).double().cpu().numpy()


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
            nn.Linear(64, len(data.classes)),
        )
    # PyTorch's pooling on a CPU is vectorized only over channels that are adjacent in memory.
    return TorchModel(module.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
