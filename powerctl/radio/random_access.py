"""Slotted ALOHA and CSMA/CA: the settings of a shared channel with background traffic."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from powerctl.radio.limits import positive, within
from problems.checks import whole_number

if TYPE_CHECKING:
    from powerctl.radio.slots import SlotRules

_ALOHA_DOUBLINGS = 6


@dataclass(frozen=True, kw_only=True)
class RandomAccess(ABC):
    """What both protocols share. A lone sender succeeds, and two or more collide."""

    transmit_probability: float = 1.0
    """The chance that a user who has a packet, and is not backing off, sends in a slot (p_x)."""
    background_probability: float = 0.005
    """The chance that a user gains a background packet in a slot (p_r)."""
    model_first: bool = True
    """Whether model packets go to the head of the queue, or behind the packets that are waiting."""
    congestion_control: bool = False
    """Every 10 slots, halve a user's background rate if over 2 packets wait, else raise it by p_r / 20."""
    packet_bits: int = 8000
    packet_time: float = 1e-3
    """A packet's seconds on the air."""
    power: float = 0.1
    """The transmit power in watts."""
    slot_limit: int | None = None
    """The slots after which a round counts as overloaded. The default grows with the round's packets."""

    def __post_init__(self) -> None:
        within("transmit_probability", self.transmit_probability, 1e-4, 1)
        within("background_probability", self.background_probability, 0, 1)
        whole_number("packet_bits", self.packet_bits)
        positive("packet_time", self.packet_time)
        positive("power", self.power)
        if self.slot_limit is not None:
            whole_number("slot_limit", self.slot_limit, high=10**15)

    @abstractmethod
    def rules(self) -> SlotRules:
        """The settings, as the slot loop takes them."""

    def _rules(
        self, times: tuple[float, float, float], window: int, doublings: int, *, freeze: bool
    ) -> SlotRules:
        # Imported here so that describing a radio doesn't load Numba.
        from powerctl.radio.slots import SlotRules

        # The casts keep the loop to one compiled signature.
        return SlotRules(
            idle_time=float(times[0]),
            success_time=float(times[1]),
            collision_time=float(times[2]),
            first_window=int(window),
            doublings=doublings,
            freeze_when_busy=freeze,
            transmit_probability=float(self.transmit_probability),
            background_probability=float(self.background_probability),
            model_first=bool(self.model_first),
            congestion_control=bool(self.congestion_control),
        )


@dataclass(frozen=True, kw_only=True)
class Aloha(RandomAccess):
    """Slotted ALOHA, in which one packet fills a slot."""

    transmit_probability: float = 0.1
    backoff: bool = True
    """After n collisions in a row, wait a uniform 0 to ``2**min(n, 6) - 1`` slots."""

    def rules(self) -> SlotRules:
        slot = self.packet_time
        return self._rules((slot, slot, slot), 1, _ALOHA_DOUBLINGS if self.backoff else 0, freeze=False)


@dataclass(frozen=True, kw_only=True)
class Csma(RandomAccess):
    """CSMA/CA with basic access, as in IEEE 802.11. Counters run down in idle slots only.

    As in Bianchi (2000), a slot is an idle ``slot_time`` or one whole transmission.
    """

    min_window: int = 32
    max_window: int = 1024
    slot_time: float = 20e-6
    sifs: float = 10e-6
    difs: float = 50e-6
    ack_bits: int = 112

    def __post_init__(self) -> None:
        super().__post_init__()
        positive("slot_time", self.slot_time)
        within("sifs", self.sifs, 0, 1)
        within("difs", self.difs, 0, 1)
        whole_number("ack_bits", self.ack_bits, low=0)
        ratio, rest = divmod(
            whole_number("max_window", self.max_window, high=2**30),
            whole_number("min_window", self.min_window),
        )
        if rest or ratio.bit_count() != 1:
            raise ValueError(
                f"max_window ({self.max_window}) must be min_window ({self.min_window}) times a power of two"
            )

    def rules(self) -> SlotRules:
        collision = self.packet_time + self.difs
        success = collision + self.sifs + self.packet_time * self.ack_bits / self.packet_bits
        doublings = int(self.max_window // self.min_window).bit_length() - 1
        return self._rules((self.slot_time, success, collision), self.min_window, doublings, freeze=True)
