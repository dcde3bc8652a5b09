"""The schemes of `fl_core.train` by their names on the command line, each with its defaults."""

from fl_core.schemes.base import Scheme
from fl_core.schemes.distillation import FD
from fl_core.schemes.fedavg import FedAvg
from fl_core.schemes.fld import FLD, Mix2FLD, MixFLD
from fl_core.schemes.split import SplitLearning
from fl_core.schemes.tripartite import Tripartite
from fl_core.schemes.xormix import XorMixFL

SCHEMES: dict[str, Scheme] = {
    "fedavg": FedAvg(),
    "fd": FD(),
    "fld": FLD(),
    "mixfld": MixFLD(),
    "mix2fld": Mix2FLD(),
    "xormix": XorMixFL(),
    "split": SplitLearning(),
    "tripartite": Tripartite(),
}
