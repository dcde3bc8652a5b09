"""The standard form as a smooth program. It is in logarithms, so absolute tolerances act as relative ones."""

from functools import partial
from typing import Any

import numpy as np

from powerctl.engines.forms import Algebra, Engine, SmoothProgram, Terms
from powerctl.formulations.programs import exponents, through_program
from powerctl.searches.successive import local_optimum
from problems.checks import Vector
from problems.language.form import Join, StandardForm


def lowered(form: StandardForm) -> SmoothProgram:
    """The form must have no row that is the least of its terms, which isn't smooth."""
    network, (lower, upper, bounds) = form.network, form.own_limits()
    kept = ~bounds[form.term_rows]
    starts = np.append(0, np.diff(form.row_starts)[~bounds].cumsum())
    # A harmonic sum is a sum with the signs of its logarithms turned.
    signs = np.where(form.joins == Join.SUM, 1.0, -1.0)
    turns = signs[form.term_rows[kept]]
    matrix, constants = (exponents(form)[kept] * turns[:, None]).tocsr(), turns * form.constants[kept]

    def model(x: Any, algebra: Algebra) -> Terms:
        log_power = x[..., : form.users]
        fractions = algebra.exp(log_power)
        heard = algebra.dot(network.coupling, fractions) + network.noise
        log_sinr, log_nats = log_power - algebra.log(heard), algebra.log(algebra.log1p(fractions / heard))
        terms = algebra.dot(matrix, np.concatenate([log_sinr, log_nats, x], axis=-1)) + constants
        rows = algebra.log_sum_exp(terms, starts) * signs[~bounds]
        return Terms(rows[..., :1], [rows[..., 1:]] if len(starts) > 2 else [])

    # Limits that cross leave no valid point, which the judge will say.
    lower = np.minimum(lower, upper)
    return SmoothProgram(model, np.clip(form.start(), lower, upper), lower, upper)


def minimize(form: StandardForm, engine: Engine) -> Vector:
    if form.convex:
        return engine(lowered(form))
    if form.columns > form.users or (form.owners >= 0).any() or form.joins[0] == Join.LEAST:
        return local_optimum(form, partial(minimize, engine=engine), engine.deadline)
    # With nothing to meet, as in a sum of rates, the library climbs by itself. It does so in plain powers,
    # because the best point often switches users off, and in logarithms they would never come back.
    logs, full = lowered(form), np.ones(form.users)
    box = full / form.network.loudness(full), np.exp(logs.lower), np.exp(logs.upper)
    return np.log(engine(SmoothProgram(lambda x, algebra: logs.model(algebra.log(x), algebra), *box)))


solve = partial(through_program, minimize)
