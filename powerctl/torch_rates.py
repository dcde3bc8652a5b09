"""A network's rates as a PyTorch module, through which a power controller can be trained."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from problems import Network


class TorchRates(torch.nn.Module):
    """`Network.rates`, differentiable in the powers. It has no parameters, and moves with ``.to(device)``.

    Powers are in watts and at least 0, with users along the last axis. For a stack, the axis before that
    runs over its networks, or over the `members` that an index picks, as for a minibatch. `dtype` is the
    precision that the network is kept in, by default PyTorch's.
    """

    signal: torch.Tensor
    interference: torch.Tensor
    #: Each user's limit in watts, by which to scale a controller's output.
    max_power: torch.Tensor

    def __init__(self, network: Network, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        if not isinstance(network, Network):
            raise ValueError(f"TorchRates takes an Uplink or a Downlink, not a {type(network).__name__}")
        if network.adaptive:
            raise ValueError(
                "a receiver that follows the powers has no gradient here. Pass uplink.frozen(powers)"
            )
        if network.sparse:
            raise ValueError(
                "TorchRates takes a dense network. Build it without reach, or from a NumPy array"
            )
        dtype = dtype or torch.get_default_dtype()
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype is {dtype}; rates need torch.float32 or torch.float64")
        # Raw coefficients can be 1e-25, whose squares in a gradient are 0 in float32. So powers become
        # fractions of their limits, and all that is heard is counted in units of the noise.
        limit, noise = network.max_power, network.noise
        interference = network.interference * limit[..., None, :]
        interference /= noise[..., None]
        parts = {"signal": network.signal * limit / noise, "interference": interference, "max_power": limit}
        for name, values in parts.items():
            if not np.max(values) < torch.finfo(dtype).max / network.users:
                raise ValueError(
                    f"{name} reaches {np.max(values):g}, past the range of {dtype}. Check the units"
                )
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)
        self._rate_per_nat = network.bandwidth / math.log(2)
        self._data_share = 1 - network.pilots.share if network.pilots else 1.0

    def forward(self, powers: torch.Tensor, members: Any = None) -> torch.Tensor:
        """Each user's bit/s."""
        return torch.log1p(self.sinr(powers, members)) * self._rate_per_nat

    def spectral_efficiency(self, powers: torch.Tensor, members: Any = None) -> torch.Tensor:
        """Each user's bit/s per hertz of the whole band. It is near 1, which suits a loss."""
        return torch.log1p(self.sinr(powers, members)) * (self._data_share / math.log(2))

    def sinr(self, powers: torch.Tensor, members: Any = None) -> torch.Tensor:
        """Each user's linear SINR."""
        signal, interference, limit = self.signal, self.interference, self.max_power
        if members is not None:
            if signal.ndim == 1:
                raise ValueError("members picks networks of a stack, and this is a single network")
            signal, interference, limit = signal[members], interference[members], limit[members]
        if not isinstance(powers, torch.Tensor):
            raise TypeError(f"powers is a {type(powers).__name__}; pass a tensor, or call network.rates")
        if powers.shape[-signal.ndim :] not in (signal.shape, signal.shape[-1:]):
            cure = ". For a minibatch, pass its indices as members" if signal.ndim > 1 else ""
            raise ValueError(
                f"powers has shape {tuple(powers.shape)}, and must end in {tuple(signal.shape)}{cure}"
            )
        fractions = powers / limit
        # Mixed precision would round the product to 16 bits, or overflow.
        with torch.autocast(fractions.device.type, enabled=False):
            heard = torch.einsum("...ji,...i->...j", interference.to(fractions.dtype), fractions)
        return signal * fractions / (1 + heard)
