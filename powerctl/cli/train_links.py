"""The options of `powerctl train` that choose the link."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from typer import Option

from powerctl.cli.options import NetworkOptions, flag
from powerctl.cli.train_options import one_of, only_for

_ACCESS = "transmit_probability background_probability congestion_control packet_bits packet_time slot_limit"


@dataclass(frozen=True)
class Linking:
    link: Annotated[str, Option(help="cell-free, ofdma, aloha, csma or scheduled.")] = "cell-free"
    power: Annotated[
        str | None,
        Option(
            help="The cell-free power policy: max-rounds, balanced-weight, round-gap, min-max-latency, "
            "weighted-energy-straggler, weighted-energy-latency, max-min-rate, max-sum-rate, "
            "max-min-efficiency or full.  [default: max-rounds]"
        ),
    ] = None
    backend: Annotated[str | None, Option(help="The backend that finds the powers.  [default: native]")] = (
        None
    )
    downlink: Annotated[
        str | None,
        Option(metavar="RATE", help="Charge the downlink's time: its bit/s, or broadcast.  [default: free]"),
    ] = None
    error_probability: Annotated[
        float | None, Option(help="For ofdma: send short packets, lost with this chance.")
    ] = None
    transmit_probability: Annotated[
        float | None, Option(help="The chance of sending in a slot.  [default: 0.1 for aloha, 1 for csma]")
    ] = None
    background_probability: Annotated[
        float | None, Option(help="The chance of a background packet, per user and slot.")
    ] = None
    model_last: Annotated[bool, Option("--model-last", help="Queue behind the background packets.")] = False
    congestion_control: Annotated[
        bool, Option("--congestion-control", help="Slow the background traffic when queues grow.")
    ] = False
    packet_bits: Annotated[int | None, Option(help="Bits in an aloha or csma packet.")] = None
    packet_time: Annotated[float | None, Option(help="A packet's seconds on the air.")] = None
    slot_limit: Annotated[int | None, Option(help="Slots after which a round counts as overloaded.")] = None
    scheduler: Annotated[
        str | None, Option(help="For scheduled: gpr, measured, proportional-fair or ideal.  [default: gpr]")
    ] = None
    blocks: Annotated[int | None, Option(help="For scheduled: the resource blocks.")] = None

    def settings(self, network: NetworkOptions, users: int | None) -> dict[str, Any]:
        """Keywords for `fl_core.train`. A random drop has `users` users, unless the options say otherwise."""
        from powerctl import links

        name = one_of("link", self.link, ["cell-free", "ofdma", "aloha", "csma", "scheduled"])
        only_for(
            f"--link cell-free; on {name} users send at a fixed power",
            name == "cell-free",
            self,
            "power",
            "backend",
        )
        short = only_for("--link ofdma", name == "ofdma", self, "error_probability")
        access = only_for(
            "--link aloha or csma", name in ("aloha", "csma"), self, "model_last", *_ACCESS.split()
        )
        access["model_first"] = not access.pop("model_last", False)
        blocks = only_for("--link scheduled", name == "scheduled", self, "scheduler", "blocks")
        if name == "cell-free":
            if self.power == "full" and self.backend:
                raise ValueError("--power full solves nothing, so it takes no --backend")
            if network.gains is None and network.users is None:
                network = replace(network, users=users)
            uplink, _ = network.load()
            link = links.CellFreeLink(uplink, self.power or "max-rounds", self.backend or "native")
            broadcast = self.downlink == "broadcast"
            downlink = links.Broadcast(network.load_downlink()) if broadcast else self._downlink_rate()
            return {"link": link, "users": uplink.users, "downlink": downlink}

        unused = vars(NetworkOptions(users=network.users, seed=network.seed))
        for option in (option for option, value in unused.items() if value != getattr(network, option)):
            shown = "a gain file" if option == "gains" else flag(option)
            raise ValueError(f"{shown} describes the cell-free network, but the link is {name}")
        kind, options = {
            "ofdma": (links.OfdmaLink, short),
            "aloha": (links.AlohaLink, access),
            "csma": (links.CsmaLink, access),
            "scheduled": (links.ScheduledLink, blocks),
        }[name]
        return {"link": kind(**options), "users": network.users, "downlink": self._downlink_rate()}

    def _downlink_rate(self) -> float | None:
        try:
            return None if self.downlink is None else float(self.downlink)
        except ValueError:
            raise ValueError(
                f"--downlink is {self.downlink!r}; give a rate in bit/s or, on the cell-free link, broadcast"
            ) from None
