import numpy as np
import pytest

import powerctl as pc
from tests.networks import harsh_uplink, network_a

torch = pytest.importorskip("torch")

from powerctl.torch_rates import TorchRates  # noqa: E402

NETWORKS = {
    "uplink": lambda: pc.CellFree().drop(5, seed=0),
    "stack": lambda: pc.CellFree().drop(5, seed=0, count=3),
    "downlink": lambda: pc.CellFree().downlink(pc.deploy(5, seed=0).gains_db, ap_power=0.2),
    "no signal": lambda: pc.Uplink([0, 1], [[0, 1], [1, 0]], 1, 1e6, 1),
}


def some_powers(network):
    return network.max_power * np.random.default_rng(0).uniform(0.1, 1, network.max_power.shape)


def differences(network, powers):
    """The gradient of the sum of the rates, by central differences of our own."""
    steps = 1e-4 * powers
    moved = [
        network.rates(powers + steps * one) - network.rates(powers - steps * one)
        for one in np.eye(network.users)
    ]
    return np.stack([one.sum(-1) for one in moved], -1) / (2 * steps)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
def test_values_are_ours_and_gradients_are_their_differences(name, dtype, error):
    network = NETWORKS[name]()
    rates, powers = TorchRates(network, dtype), some_powers(network)
    tensor = torch.tensor(powers, dtype=dtype, requires_grad=True)
    pairs = (
        (rates, network.rates),
        (rates.sinr, network.sinr),
        (rates.spectral_efficiency, network.spectral_efficiency),
    )
    for theirs, ours in pairs:
        assert theirs(tensor).dtype == dtype
        np.testing.assert_allclose(theirs(tensor).detach(), ours(powers), error)
    rates(tensor).sum().backward()
    expected = differences(network, powers)
    np.testing.assert_allclose(tensor.grad, expected, atol=max(error, 1e-7) * abs(expected).max())


def test_float32_holds_at_any_scale_of_the_gains_and_at_silence():
    harsh = [harsh_uplink(np.random.default_rng(seed), 6) for seed in range(30)]
    for network in network_a(1e-40), network_a(1e60), *harsh:
        powers = some_powers(network) * (np.arange(network.users) > 0)
        slopes = []
        for dtype in torch.float32, torch.float64:
            tensor = torch.tensor(powers, dtype=dtype, requires_grad=True)
            rates = TorchRates(network, dtype)(tensor)
            np.testing.assert_allclose(rates.detach(), network.rates(powers), 1e-5)
            slopes.append(torch.autograd.grad(rates.sum(), tensor)[0].numpy())
        np.testing.assert_allclose(*slopes, atol=1e-4 * abs(slopes[1]).max(), equal_nan=False)


def test_minibatches_leading_axes_and_mixed_precision():
    stack = NETWORKS["stack"]()
    rates, powers = TorchRates(stack), torch.tensor(some_powers(stack), dtype=torch.float32)
    members, whole = torch.tensor([2, 0]), rates(powers)
    torch.testing.assert_close(rates(powers[members], members), whole[members])
    torch.testing.assert_close(rates(powers.expand(4, 3, 5))[3], whole)
    torch.testing.assert_close(TorchRates(stack[1])(powers)[1], whole[1])
    torch.testing.assert_close(rates(powers[1])[1], whole[1])
    with torch.autocast("cpu"):
        torch.testing.assert_close(rates(powers), whole)
    assert not rates.state_dict()


def test_what_it_cannot_take_is_refused_with_the_cure():
    rates = TorchRates(NETWORKS["stack"]())
    for wrong, message in [
        (lambda: rates(torch.ones(2, 5)), "pass its indices as members"),
        (lambda: rates(torch.ones(3, 1)), r"must end in \(3, 5\)"),
        (lambda: TorchRates(network_a())(torch.ones(2), [0]), "single network"),
        (lambda: TorchRates(pc.CellFree(receiver="lsfd").drop(3, seed=0)), "frozen"),
        (lambda: TorchRates(pc.CellFree().drop(3, seed=0, reach=800)), "dense"),
        (lambda: TorchRates(network_a(), torch.float16), "float32"),
        (lambda: TorchRates(pc.Uplink([1], [[0]], 1e-50, 1, 1)), "past the range"),
    ]:
        with pytest.raises(ValueError, match=message):
            wrong()
