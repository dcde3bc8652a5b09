import copy
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fl_core import EMQ, Aquila, Fitted, Float32, MixedResolution, TopQ, Uniform

CODECS = [Float32(), Uniform(1), Uniform(4), Uniform(32), Aquila(), TopQ(0.3), MixedResolution(4, 0.2), EMQ()]
CODECS += [Fitted(0.1), Fitted(8)]
every_codec = pytest.mark.parametrize("codec", CODECS, ids=repr)


@st.composite
def vectors(draw):
    """Entries that float32 holds exactly, as either type: adversarial ones, or heavy-tailed noise."""
    if draw(st.booleans()):
        entries = st.floats(width=32, allow_nan=False, allow_infinity=False)
        vector = draw(arrays(np.float32, st.integers(1, 50), elements=entries))
    else:
        noise = np.random.default_rng(draw(st.integers(0, 1000))).standard_t(3, draw(st.integers(1, 3000)))
        vector = np.float32(noise * 10.0 ** draw(st.integers(-40, 30)))
    return vector.astype(draw(st.sampled_from([np.float32, np.float64])))


def through(codec, vector):
    """The decoded vector, the message's bits, the largest error and the largest magnitude."""
    server = copy.deepcopy(codec)
    message = codec.encode(vector)
    assert type(message) is bytes
    decoded = server.decode(message, len(vector))
    assert decoded.shape == (len(vector),)
    peak = float(np.abs(vector).max())
    return decoded, 8 * len(message), np.abs(decoded - vector).max() - 1e-15 * peak, peak


def position_bits(count, size):
    return count * math.ceil(math.log2(size))


@given(vectors())
def test_float32_is_exact(vector):
    decoded, bits, _, _ = through(Float32(), vector)
    assert np.array_equal(decoded, vector)
    assert bits == 32 * len(vector)


@given(vectors(), st.integers(1, 32))
def test_uniform_meets_its_error_bound_and_length(vector, width):
    _, bits, error, peak = through(Uniform(width), vector)
    assert error <= peak / (2**width - 1)
    assert 0 <= bits - (width * len(vector) + 32) < 8


def test_uniform_covers_a_peak_that_float32_would_round_down():
    vector = np.array([1 + 1e-9, -1 - 1e-9, 0.3])
    _, _, error, peak = through(Uniform(32), vector)
    assert error <= peak * (1 + 2**-23) / (2**32 - 1)


@given(vectors())
def test_aquila_picks_its_width_from_the_norm(vector):
    _, bits, error, peak = through(Aquila(), vector)
    ratio = peak * math.sqrt(len(vector)) / math.hypot(*vector) if peak else 1
    # A ratio that sits on a power of two may round either way.
    widths = {max(1, math.ceil(math.log2(ratio + 1) + nudge)) for nudge in (-1e-7, 1e-7)}
    assert any(0 <= bits - (b * len(vector) + 40) < 8 and error <= peak / (2**b - 1) for b in widths)


def test_aquila_gives_a_flat_vector_one_bit_and_a_spike_more():
    assert len(Aquila().encode([0.3, -0.3] * 400)) == 5 + 100
    assert len(Aquila().encode([1] + [0] * 799)) == 5 + 500  # log2(sqrt(800) + 1) = 4.9


@given(vectors(), st.integers(1, 100))
def test_top_q_keeps_the_largest_entries_exactly(vector, percent):
    decoded, bits, _, _ = through(TopQ(percent / 100), vector)
    count = -(-percent * len(vector) // 100)
    assert np.all((decoded == vector) | (decoded == 0))
    assert np.array_equal(np.sort(np.abs(decoded))[-count:], np.sort(np.abs(vector))[-count:])
    assert np.count_nonzero(decoded) <= count
    assert 32 * count < bits <= 32 * count + position_bits(count, len(vector)) + 128


def test_top_q_does_not_round_a_whole_count_up():
    assert np.count_nonzero(through(TopQ(0.07), np.arange(1.0, 101))[0]) == 7


@given(vectors(), st.integers(2, 32), st.floats(0.01, 0.99))
def test_mixed_resolution_meets_its_error_bound_and_length(vector, width, threshold):
    decoded, bits, error, peak = through(MixedResolution(width, threshold), vector)
    large = np.abs(vector, dtype=float) >= threshold * peak
    assert error <= peak * max(threshold / 2, (1 - threshold) / (2**width - 2))
    assert np.all(np.abs(decoded - vector)[large] <= peak * ((1 - threshold) / (2**width - 2) + 1e-15))
    assert np.all(np.abs(decoded[~large]) == threshold * peak / 2)
    count = int(large.sum()) if peak else 0
    values = width * count + len(vector) - count + 32
    assert values <= bits <= values + position_bits(count, len(vector)) + 128


def test_mixed_resolution_on_the_vector_that_breaks_the_published_lemma():
    assert through(MixedResolution(4, 0.2), np.array([1, 0.001]))[0] == pytest.approx([1, 0.1])


def test_sparse_positions_cost_close_to_their_entropy():
    large = np.random.default_rng(0).random(200_000) < 0.0086
    share, bits = large.mean(), through(MixedResolution(2, 0.5), np.where(large, 1, 0.1))[1]
    entropy = -share * math.log2(share) - (1 - share) * math.log2(1 - share)
    assert bits / len(large) - (1 + share) == pytest.approx(entropy, rel=0.03)


def test_mixed_resolution_does_not_push_exact_zeros_one_way():
    decoded = [
        through(MixedResolution(4, 0.2), np.array([peak, 0.0]))[0][1] for peak in np.linspace(1, 2, 400)
    ]
    assert abs(np.mean(np.sign(decoded))) < 0.15


@given(vectors())
def test_emq_rounds_to_one_digit_and_meets_its_length(vector):
    decoded, bits, _, peak = through(EMQ(), vector)
    unit = 10.0 ** math.floor(math.log10(peak)) if peak else 1.0
    digits = np.rint(np.abs(vector, dtype=float) / unit)
    assert np.all(np.abs(decoded - vector) <= np.where(digits > 9, unit, unit / 2) * (1 + 1e-14))
    assert np.array_equal(decoded, np.sign(vector) * np.minimum(digits, 9) * unit)
    expected = 8 + len(vector) + (digits == 0).sum() + 2 * (digits == 1).sum() + 5 * (digits > 1).sum()
    assert 0 <= bits - expected < 16


def test_emq_writes_the_published_prefix_code():
    # Exponent -2; signs 0100; digits 0, 1, 2, 9 as 0 10 11000 11111.
    assert EMQ().encode([0.001, -0.01, 0.02, 0.097]) == bytes([254, 0b0100_0000, 0b0101_1000, 0b1111_1000])


@every_codec
@pytest.mark.parametrize(
    "vector",
    [[0.3] * 4, [-2.5], np.float32([1e-40, 0]), [1e-40, 0], [5e-324, 0], [3.4e38, -1], [1, 2, 3]],
    ids=str,
)
def test_odd_vectors_stay_finite_and_no_larger(codec, vector):
    decoded, _, _, peak = through(codec, vector)
    assert np.abs(decoded).max() <= 1.5 * peak + 2e-45


@every_codec
def test_the_zero_vector_stays_zero(codec):
    assert not through(codec, [0, 0, 0, 0])[0].any()


@every_codec
@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        ([1, np.nan], "entry 1 is nan"),
        (np.float32([-np.inf, 1]), "entry 0 is -inf"),
        ([1, 1e39], "finite as float32"),
        ([], "shape is"),
        ([[1, 2]], "shape is"),
        ([1j], "real numbers"),
    ],
)
def test_vectors_that_cannot_be_sent_are_refused(codec, vector, cause):
    with pytest.raises(ValueError, match=cause):
        codec.encode(vector)


@every_codec
@given(vector=vectors(), data=st.data())
def test_a_message_of_the_wrong_length_is_refused(codec, vector, data):
    message = codec.encode(vector)
    for length in (0, len(message) - 1, data.draw(st.integers(0, len(message) - 1))):
        with pytest.raises(ValueError, match="truncated"):
            codec.decode(message[:length], len(vector))
    with pytest.raises(ValueError, match="left over"):
        codec.decode(message + b"\0", len(vector))


@every_codec
def test_a_corrupt_message_is_refused_or_decodes_to_finite_values(codec):
    rng = np.random.default_rng(0)
    message = codec.encode(rng.normal(size=20))
    finite = []
    for _ in range(300):
        damaged = bytearray(message)
        damaged[rng.integers(len(message))] = rng.choice([0, 127, 255, rng.integers(256)])
        try:
            finite.append(np.isfinite(codec.decode(bytes(damaged), 20)).all())
        except ValueError as error:
            assert "the message" in str(error)
    assert finite and all(finite)


@pytest.mark.parametrize(
    ("kind", "arguments", "name"),
    [
        (Uniform, [0], "bits"),
        (Uniform, [33], "bits"),
        (Uniform, [2.5], "bits"),
        (TopQ, [0], "fraction"),
        (TopQ, [math.nan], "fraction"),
        (Fitted, [0], "bits per entry"),
        (Fitted, [math.nan], "bits per entry"),
        (Fitted, [8.5], "at most 8"),
        (Fitted, ["0.1"], "bits per entry"),
        (Fitted().within, [63], "allowance"),
        (Fitted().within, [100.5], "allowance"),
        (MixedResolution, [1, 0.2], "bits"),
        (MixedResolution, [4, 1.5], "threshold"),
    ],
)
def test_bad_settings_are_refused(kind, arguments, name):
    with pytest.raises(ValueError, match=name):
        kind(*arguments)
