"""Provably optimal power control for federated learning over wireless networks."""

from powerctl.backend import (
    Backend,
    BackendError,
    BackendNotInstalled,
    Limits,
    UnknownBackend,
    UnsupportedProblem,
)
from powerctl.catalog import backends
from powerctl.radio import CellFree
from powerctl.result import Result, SolveError, Status
from powerctl.solve import solve
from problems import *
