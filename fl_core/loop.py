"""The training loop."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fl_core.bit_policy import BitPolicy, Outlook
from fl_core.budget import Budget, Computation
from fl_core.checks import check_count
from fl_core.codecs import Aquila, Codec, Float32, Uniform
from fl_core.coding import Coding, Direct, Innovation
from fl_core.federation import Diverged, Federation
from fl_core.history import Ending, Interrupted, Round, Run, round_energy
from fl_core.ledger import Checkpoint, Ledger
from fl_core.link import FreeLink, Link, LinkError, Overloaded, Uploads
from fl_core.stopping import FirstArrivals, StopRule
from fl_core.tasks.data import Dataset
from fl_core.tasks.models import Logistic, Model
from fl_core.tasks.optimizers import Optimizer, User, default_optimizer
from fl_core.tasks.shards import Split, deal

# Cross-entropy grows only linearly with the weights, so a run that has blown up can stay finite for ever.
_DIVERGED_RATIO = 100


def train(
    data: Dataset,
    *,
    users: int = 20,
    split: Split = "iid",
    model: Model | None = None,
    optimizer: Optimizer | None = None,
    codec: Codec | None = None,
    coding: Coding | None = None,
    bits: BitPolicy | None = None,
    link: Link | None = None,
    budget: Budget | None = None,
    computation: Computation | None = None,
    stop: StopRule | None = None,
    participation: FirstArrivals | None = None,
    seed: int = 0,
    on_round: Callable[[Round], object] | None = None,
) -> Run:
    """Train a model by federated averaging, and charge every round for the bytes that it sends.

    :param data: Dealt out to `users` users as `split` says.
    :param model: `Logistic` by default.
    :param optimizer: By default `GradientDescent` under innovation coding; otherwise `AdaGrad` for a
        PyTorch model, and `SGD` for any other.
    :param codec: `Float32` by default, or `Uniform` if there is a bit policy.
    :param coding: By default `Innovation` for `Uniform` and `Aquila`, and `Direct` otherwise.
    :param bits: Sets the width of the `Uniform` codec anew in each round.
    :param link: Turns bits into time and energy. Without one, uploads are free.
    :param budget: 50 rounds by default.
    :param computation: Without it, local training is free.
    :param stop: May end the run before the budget does.
    :param participation: Without it, every round waits for every upload.
    :param seed: Decides the shards, the initial model, the batches and the link's draws.
    :param on_round: Called after each round.
    :raises Interrupted: On Ctrl-C, with the run so far.
    """
    model, link, budget = model or Logistic(), link or FreeLink(), budget or Budget()
    codec = codec or (Uniform(8) if bits else Float32())
    coding = coding or (Innovation() if isinstance(codec, Uniform | Aquila) else Direct())
    optimizer = optimizer or default_optimizer(model, innovation=isinstance(coding, Innovation))()
    check_count("seed", seed, least=0)
    if bits and not isinstance(codec, Uniform):
        raise ValueError(f"a bit policy sets the width of the Uniform codec, but the codec is {codec}")
    if isinstance(link, FreeLink) and not (computation or budget.rounds):
        raise ValueError("without a link or computation costs nothing spends the budget: limit the rounds")

    # Separate streams: changing the link, say, changes neither the shards nor the batches.
    shard_rng, model_rng, link_rng, batch_rng = np.random.default_rng(seed).spawn(4)
    shards = deal(data.labels, users, split, shard_rng)
    if participation and participation.count > users:
        raise ValueError(f"a round can't wait for {participation.count} arrivals from {users} users")
    weights = model.initial(data, model_rng)
    rate = optimizer.learning_rate or model.learning_rate(data)
    members = [
        User(data.features[shard], data.labels[shard], model, optimizer, rate, rng)
        for shard, rng in zip(shards, batch_rng.spawn(users), strict=True)
    ]
    shares = np.array([len(shard) for shard in shards]) / len(data.labels)
    coder, channel = coding.open(users, len(weights)), link.open(shares, link_rng)
    federation = Federation(members, shares, coder, channel, computation, participation)
    ledger = Ledger(budget, Checkpoint.measure(model, data, weights))
    should_stop = stop.watch() if stop else None

    try:
        while not (ending := ledger.exhausted()):
            # Overflow is reported as divergence, not as a stream of warnings.
            with np.errstate(over="ignore", invalid="ignore"):
                uploads = federation.compute(weights, ledger.energy_left, ledger.latency_left)
            if bits:
                codec = Uniform(bits.width(_outlook(federation, ledger, uploads)))
            uploads = federation.encode(uploads, codec)
            delivery = channel.send(uploads)
            if ending := ledger.exceeded(round_energy(uploads, delivery), delivery.latency):
                break
            with np.errstate(over="ignore", invalid="ignore"):
                weights = weights + federation.aggregate(delivery, codec)
                reached = Checkpoint.measure(model, data, weights)
            width = codec.bits if isinstance(codec, Uniform) else None
            latest = Round(uploads, delivery, federation.steps, width, ledger.latest.loss, *reached[1:])
            ledger.record(latest, reached)
            if on_round:
                on_round(latest)
            if latest.loss > _DIVERGED_RATIO * max(ledger.losses[0], np.log(len(data.classes))):
                raise Diverged(f"the loss rose from {ledger.losses[0]:.3g} to {latest.loss:.3g}")
            if should_stop and should_stop(latest):
                return ledger.close(Ending.STOP_RULE)
    except Diverged as error:
        return ledger.close(Ending.DIVERGED, error)
    except LinkError as error:
        return ledger.close(
            Ending.OVERLOADED if isinstance(error, Overloaded) else Ending.LINK_FAILURE, error
        )
    except KeyboardInterrupt as interrupt:
        raise Interrupted(ledger.close(Ending.INTERRUPTED)) from interrupt
    return ledger.close(ending)


def _outlook(federation: Federation, ledger: Ledger, uploads: Uploads) -> Outlook:
    prices = partial(federation.prices, uploads, ledger.widths[-1] if ledger.widths else 4)
    distortion = federation.distortion()
    return Outlook(ledger.losses, ledger.widths, distortion, ledger.energy_left, ledger.rounds_left, prices)
