"""GMRES without restarts. SciPy's spends an extra product on each call, and has no time limit."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from problems.checks import Vector


def gmres(product: Callable[[Any], Any], wanted: Vector, accuracy: float, most: int, stop: float) -> Vector:
    """The best solution in `most` products, or the first whose relative residual is within `accuracy`.

    It works in the precision of `wanted`.
    """
    size = float(np.linalg.norm(wanted))
    if not size > 0:
        return np.zeros_like(wanted)
    basis, hessenberg = np.empty((most + 1, len(wanted)), wanted.dtype), np.zeros((most + 1, most))
    basis[0] = wanted / size
    # The vector that is orthogonal to every column of `hessenberg`. The residual is one over its length.
    normal, steps = np.ones(most + 1), 0
    while steps < most:
        vector, steps = product(basis[steps]), steps + 1
        # Gram-Schmidt through BLAS loses orthogonality, which a second pass restores where that matters.
        for _ in range(1 if accuracy > 1e-4 else 2):
            overlaps = basis[:steps] @ vector
            vector -= overlaps @ basis[:steps]
            hessenberg[:steps, steps - 1] += overlaps
        length = hessenberg[steps, steps - 1] = math.sqrt(vector @ vector)
        if not length > 1e-300:
            break
        normal[steps] = -(normal[:steps] @ hessenberg[:steps, steps - 1]) / length
        if accuracy * np.linalg.norm(normal[: steps + 1]) >= 1 or time.perf_counter() > stop:
            break
        np.multiply(vector, 1 / length, out=basis[steps])
    if not np.isfinite(hessenberg).all():
        return np.zeros_like(wanted)
    weights = np.linalg.lstsq(hessenberg[: steps + 1, :steps], size * np.eye(1, steps + 1)[0])[0]
    return weights.astype(wanted.dtype) @ basis[:steps]  # type: ignore[no-any-return]
