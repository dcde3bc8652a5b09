import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core.codecs import Fitted, Uniform
from fl_core.codecs.fitted import flatness
from tests.fl_core.codecs.test_codecs import vectors

SIZE = 4000
_rng = np.random.default_rng(0)
SHAPES = {
    "gaussian": _rng.normal(size=SIZE),
    "heavy-tailed": _rng.standard_t(2, size=SIZE),
    "layered": _rng.normal(size=SIZE) * np.repeat([0.01, 1, 0, 0.1], SIZE // 4),
    "flat": _rng.uniform(-1, 1, size=SIZE),
}


def error_share(codec, vector):
    """The squared error over the vector's square, at a server that doesn't know the allowance."""
    vector = np.asarray(vector)
    peak = float(np.abs(vector).max())
    error = (Fitted().decode(codec.encode(vector), len(vector)) - vector) / peak
    return np.sum(error**2) / np.sum((vector.astype(float) / peak) ** 2)


@given(vectors(), st.floats(0, 1))
def test_a_message_fits_its_allowance_and_errs_by_less_than_the_vector(vector, share):
    allowance = round(64 * max(1, len(vector) / 8) ** share)
    codec = Fitted().within(allowance)
    assert 8 * len(codec.encode(vector)) <= allowance
    if vector.any():
        # The largest entry alone holds 1/d of the square, and its scale is off by under a tenth.
        assert error_share(codec, vector) <= 1 - 0.99 / len(vector)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_allowance_is_filled_and_more_bits_err_less(shape):
    allowances = np.geomspace(64, 8 * SIZE, 12).astype(int).tolist()
    codecs = [Fitted().within(allowance) for allowance in allowances]
    for allowance, codec in zip(allowances, codecs, strict=True):
        assert 0.99 * allowance - 24 <= 8 * len(codec.encode(SHAPES[shape])) <= allowance
    assert np.all(np.diff([error_share(codec, SHAPES[shape]) for codec in codecs]) < 0)


@pytest.mark.parametrize("bits", [0.1, 0.5, 1, 2, 4, 8])
def test_gaussian_entries_come_within_a_bit_of_shannons_limit(bits):
    needed = -math.log2(error_share(Fitted(bits), SHAPES["gaussian"])) / 2
    assert max(0.55 * bits, bits - 0.75) < needed < bits


@pytest.mark.parametrize("shape", SHAPES)
def test_it_beats_the_best_choice_of_signs_with_one_magnitude(shape):
    """That code takes about 40 + k (log2(d/k) + 2.5) bits for the k largest entries."""
    ordered = np.sort(np.abs(SHAPES[shape]))[::-1]
    counts = np.arange(1, SIZE // 4)
    counts = counts[40 + counts * (np.log2(SIZE / counts) + 2.5) <= 0.1 * SIZE]
    captured = (np.cumsum(ordered)[counts - 1] ** 2 / counts).max()
    assert error_share(Fitted(0.1), SHAPES[shape]) < 1 - captured / np.sum(ordered**2)


@pytest.mark.parametrize("shape", ["gaussian", "heavy-tailed", "layered"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_it_beats_an_even_grid_of_the_same_width(shape, bits):
    vector, grid = SHAPES[shape], Uniform(bits)
    error = grid.decode(grid.encode(vector), SIZE) - vector
    assert error_share(Fitted(bits), vector) < error @ error / (vector @ vector)


def test_equal_entries_are_sent_as_far_as_the_allowance_goes():
    signs = np.sign(SHAPES["gaussian"])
    assert 0.9 * 400 <= 8 * len(Fitted(0.1).encode(signs)) <= 400
    assert error_share(Fitted(0.1), signs) < 0.95
    assert error_share(Fitted(2), signs) < 1e-4


def test_entries_that_rise_with_the_tie_break_still_get_through():
    vector = 0.7 + 1e-3 * np.arange(SIZE) / SIZE
    assert len(Fitted().within(64).encode(vector)) <= 8
    assert error_share(Fitted().within(64), vector) < 1


def test_a_sparse_vector_is_sent_exactly_and_not_padded():
    vector = np.zeros(SIZE)
    vector[[7, 3000]] = 0.3, -1e-3
    assert len(Fitted(8).encode(vector)) < 40
    assert error_share(Fitted(8), vector) < 1e-20


def test_the_allowance_is_the_bits_per_entry_but_at_least_64():
    vector = SHAPES["gaussian"][:800]
    assert Fitted(0.29).encode(vector) == Fitted().within(232).encode(vector)
    assert Fitted(1e-6).encode(vector) == Fitted().within(64).encode(vector)


def test_the_message_is_laid_out_as_documented():
    # One entry: 010. Its level is 0: 1. The scale is 384 and 3/4 octaves above 2**-383: 110000000 11.
    # Of 0 to 3 dropped entries, 2 come before it: 10. It is negative: 1.
    message = np.packbits([int(bit) for bit in "010" + "1" + "11000000011" + "10" + "1"]).tobytes()
    assert Fitted().decode(message, 4) == pytest.approx([0, 0, -0.625 * 2**1.75, 0])


def test_every_truncation_is_refused():
    message = Fitted(0.5).encode(SHAPES["heavy-tailed"])
    for length in range(len(message)):
        with pytest.raises(ValueError, match="truncated"):
            Fitted().decode(message[:length], SIZE)


@given(st.binary(max_size=40), st.integers(1, 100))
def test_any_bytes_are_refused_or_decode_to_finite_values(message, size):
    try:
        assert np.isfinite(Fitted().decode(message, size)).all()
    except ValueError as error:
        assert "the message" in str(error)


def test_a_message_with_more_entries_than_the_size_is_refused():
    with pytest.raises(ValueError, match="another size"):
        Fitted().decode(Fitted(4).encode(SHAPES["gaussian"]), 10)


def test_an_allowance_is_given_exactly_once():
    with pytest.raises(ValueError, match="no allowance"):
        Fitted().encode([1.0])
    with pytest.raises(ValueError, match="not both"):
        Fitted(0.1, allowance=100)


def test_error_feedback_stays_bounded_and_delivers_everything():
    update, owed, received = SHAPES["gaussian"][:200], np.zeros(200), np.zeros(200)
    for _ in range(1000):
        sent = Fitted().decode(Fitted().within(64).encode(update + owed), 200)
        owed, received = owed + update - sent, received + sent
    assert np.linalg.norm(received / 1000 - update) < 0.03 * np.linalg.norm(update)


def test_flatness_meets_its_closed_forms():
    assert flatness(np.array([3.0, -3.0, 3.0])) == pytest.approx(1)
    assert flatness(np.array([0, 0, 0, -1e30])) == pytest.approx(1 / 4)
    assert flatness(SHAPES["gaussian"]) == pytest.approx(2 / math.pi, rel=0.02)
    assert flatness(np.zeros(3)) == 0
