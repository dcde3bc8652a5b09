from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

from fl_core.link import LinkError, Overloaded, Uploads
from powerctl.links.random_access import AlohaLink, CsmaLink

each_link = pytest.mark.parametrize("link", [AlohaLink, CsmaLink])


def opened(link, users, seed=0):
    return link.open(np.full(users, 1 / users), np.random.default_rng(seed))


def packets(*counts):
    return Uploads.of(8000 * np.array(counts))


def mean_slots(background):
    channel = opened(AlohaLink(backoff=False, background_probability=background), 10)
    return np.mean([channel.send(packets(*[1] * 10)).latency for _ in range(4000)]) / 1e-3


def test_aloha_without_background_matches_its_closed_form():
    assert mean_slots(0) == pytest.approx(sum(1 / (n * 0.1 * 0.9 ** (n - 1)) for n in range(1, 11)), rel=0.02)


def test_saturated_aloha_matches_its_closed_form():
    assert mean_slots(1) == pytest.approx(sum(1 / n for n in range(1, 11)) / (0.1 * 0.9**9), rel=0.02)


def bianchi_throughput(users, window=32, doublings=5):
    def attempt(collision):
        return 2 / (1 + window + collision * window * sum((2 * collision) ** i for i in range(doublings)))

    tau = attempt(brentq(lambda p: 1 - (1 - attempt(p)) ** (users - 1) - p, 0, 1))
    idle, success = (1 - tau) ** users, users * tau * (1 - tau) ** (users - 1)
    return success * 1000 / (idle * 20 + success * (1000 + 10 + 14 + 50) + (1 - idle - success) * (1000 + 50))


def csma_throughput(users, seconds=100):
    """The share of time that carries packets, when every queue gains a packet in every slot."""
    channel = opened(CsmaLink(background_probability=1), users)
    channel.send(replace(packets(*[0] * users), compute_time=np.full(users, seconds)))
    return (users * channel.slots - channel.backlog) * 1e-3 / seconds


@pytest.mark.parametrize("users", [2, 5, 20, 50])
def test_csma_matches_bianchis_saturation_throughput(users):
    assert csma_throughput(users) == pytest.approx(bianchi_throughput(users), rel=0.03)


def test_backoff_follows_the_doubling_window():
    # Two eager users collide, then keep colliding with chance 1 / window: 1/2, 1/4, and so on.
    expected = 2 + sum(2.0 ** -(n * (n + 1) / 2) for n in range(1, 7))
    channel = opened(AlohaLink(transmit_probability=1, background_probability=0), 2)
    attempts = np.mean([channel.send(packets(1, 1)).energy for _ in range(4000)]) / (0.1 * 1e-3)
    assert attempts == pytest.approx(expected, rel=0.02)


def test_a_lone_user_pays_for_whole_packets_after_computing():
    channel = opened(AlohaLink(transmit_probability=1, background_probability=0, power=0.2), 2)
    delivery = channel.send(
        replace(Uploads.of(np.array([16_001, 0])), compute_time=np.array([0.0095, 0.001]))
    )
    assert delivery.latency == pytest.approx(0.013)
    assert delivery.energy == pytest.approx([3 * 0.2e-3, 0])
    assert delivery.powers.tolist() == [0.2, 0]
    assert delivery.delivered.tolist() == [True, False]


@each_link
def test_a_silent_round_costs_only_its_computation(link):
    delivery = opened(link(), 2).send(replace(packets(0, 0), compute_time=np.array([0.01, 0.0255])))
    assert (delivery.latency, delivery.energy.sum(), delivery.delivered.any()) == (0.0255, 0, False)


@each_link
def test_a_round_closes_at_the_quorum_once_the_required_users_are_in(link):
    channel, uploads = opened(link(), 3), replace(packets(1, 30, 1000), quorum=1)
    assert channel.send(uploads).delivered.tolist() == [True, False, False]
    waited = channel.send(replace(uploads, required=np.array([False, True, False])))
    assert waited.delivered.tolist() == [True, True, False]
    assert 0 < waited.energy[2] < 1000 * 1e-4


def test_model_packets_placed_last_wait_for_the_queue_of_earlier_rounds():
    def latencies(model_first):
        channel = opened(
            AlohaLink(transmit_probability=1, background_probability=1, model_first=model_first), 1
        )
        return [channel.send(packets(5)).latency / 1e-3 for _ in range(3)]

    assert latencies(True) == pytest.approx([5, 5, 5])
    assert latencies(False) == pytest.approx([5, 10, 15])


@each_link
def test_the_defaults_keep_twenty_users_queues_short(link):
    channel = opened(link(), 20)
    for _ in range(500):
        assert channel.send(packets(*[3] * 20)).delivered.all()
    assert channel.backlog < 0.02 * 20 * 0.005 * channel.slots


@each_link
def test_overload_is_reported_and_congestion_control_cures_it(link):
    def twenty_rounds(control):
        channel = opened(link(background_probability=0.2, model_first=False, congestion_control=control), 10)
        for _ in range(20):
            channel.send(packets(*[3] * 10))
        return channel

    with pytest.raises(Overloaded, match=r"overloaded.*2 more offered per slot"):
        twenty_rounds(control=False)
    assert twenty_rounds(control=True).backlog < 100


def test_users_who_always_collide_do_not_hang():
    with pytest.raises(Overloaded):
        opened(AlohaLink(transmit_probability=1, backoff=False), 2).send(packets(1, 1))


def test_computation_too_long_to_simulate_is_refused():
    with pytest.raises(LinkError, match="too many to simulate"):
        opened(AlohaLink(packet_time=1e-6), 1).send(replace(packets(1), compute_time=np.array([1e4])))


@each_link
def test_a_quote_predicts_the_energy_and_changes_nothing(link):
    uploads, quoted, plain = packets(*[3] * 20), opened(link(), 20), opened(link(), 20)
    quotes, spent = [], []
    for _ in range(100):
        quotes.append(quoted.energy_per_bit(uploads) * uploads.bits.sum())
        spent.append(quoted.send(uploads).energy.sum())
        assert plain.send(uploads).energy.sum() == spent[-1]
    assert np.mean(quotes) == pytest.approx(np.mean(spent), rel=0.05)


@pytest.mark.parametrize(
    "setting",
    [{"transmit_probability": 0}, {"background_probability": np.nan}, {"packet_bits": 0}, {"max_window": 96}],
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        CsmaLink(**setting)
