"""ADMM among workers with no server, ADMM over the air, and the server-based baselines of both."""

from fl_core.decentralized.analog import AnalogADMM
from fl_core.decentralized.baselines import GradientDescent, ServerADMM
from fl_core.decentralized.gadmm import GADMM
from fl_core.decentralized.layout import Layout
from fl_core.decentralized.neural import NetworkTrace, train_network
from fl_core.decentralized.trace import Trace, run

__all__ = [
    "GADMM",
    "AnalogADMM",
    "GradientDescent",
    "Layout",
    "NetworkTrace",
    "ServerADMM",
    "Trace",
    "run",
    "train_network",
]
