import numpy as np
import pytest

import fl_core as fl

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from fl_core.torch_model import TorchModel, small_cnn  # noqa: E402


def test_a_cnn_learns_through_emq_and_comes_back_as_a_module(digits):
    model = small_cnn(digits)
    run = fl.train(digits, users=3, model=model, codec=fl.EMQ(), budget=fl.Budget(rounds=15))
    assert run.accuracy > 0.9
    logits = model.module(run.weights)(torch.tensor(digits.test_features, dtype=torch.float32))
    assert np.mean(logits.argmax(1).numpy() == digits.test_labels) == run.accuracy


def test_a_linear_module_follows_the_numpy_model(digits):
    linear = nn.Linear(64, 10)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    settings = {"users": 3, "optimizer": fl.SGD(0.3), "budget": fl.Budget(rounds=3)}
    ours, theirs = (
        fl.train(digits, model=model, **settings) for model in (fl.Logistic(0), TorchModel(linear))
    )
    assert theirs.loss == pytest.approx(ours.loss, rel=1e-5)
    assert not linear.weight.any()


def test_dropout_and_frozen_layers_give_one_result_per_seed(digits):
    module = nn.Sequential(nn.Linear(64, 16), nn.Dropout(), nn.Linear(16, 10))
    module[0].requires_grad_(False)
    model, state = TorchModel(module), torch.get_rng_state()
    first, again = (fl.train(digits, users=2, model=model, budget=fl.Budget(rounds=3)) for _ in range(2))
    assert np.array_equal(first.weights, again.weights)
    assert first.loss == again.loss < first.initial_loss
    assert first.history[0].bits[0] == 32 * (17 * 10)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("shape", "cause"), [((64, 3), "for 10 classes"), ((5, 10), "can't take samples")])
def test_a_module_that_does_not_fit_the_data_is_refused(digits, shape, cause):
    with pytest.raises(ValueError, match=cause):
        fl.train(digits, model=TorchModel(nn.Linear(*shape)))
