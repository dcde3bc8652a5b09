"""A small federated learning loop that is charged for real bytes.

PyTorch models are in `fl_core.torch_model`, and decentralized ADMM in `fl_core.decentralized`.
"""

from fl_core.bit_policy import BitPolicy, Outlook, Prices
from fl_core.budget import Budget, Computation
from fl_core.codecs import EMQ, Aquila, Codec, Float32, MixedResolution, TopQ, Uniform
from fl_core.coding import Direct, ErrorFeedback, Innovation
from fl_core.history import Ending, Interrupted, Round, Run
from fl_core.link import Channel, Delivery, FreeLink, Link, LinkError, Overloaded, Uploads
from fl_core.loop import train
from fl_core.stopping import CausalStop, FirstArrivals, StopRule
from fl_core.tasks.data import Dataset
from fl_core.tasks.data_files import load_data
from fl_core.tasks.models import MLP, Logistic, Model
from fl_core.tasks.optimizers import SGD, AdaDelta, AdaGrad, GradientDescent, Optimizer
from fl_core.tasks.shards import Dirichlet

__all__ = [
    "EMQ",
    "MLP",
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Aquila",
    "BitPolicy",
    "Budget",
    "CausalStop",
    "Channel",
    "Codec",
    "Computation",
    "Dataset",
    "Delivery",
    "Direct",
    "Dirichlet",
    "Ending",
    "ErrorFeedback",
    "FirstArrivals",
    "Float32",
    "FreeLink",
    "GradientDescent",
    "Innovation",
    "Interrupted",
    "Link",
    "LinkError",
    "Logistic",
    "MixedResolution",
    "Model",
    "Optimizer",
    "Outlook",
    "Overloaded",
    "Prices",
    "Round",
    "Run",
    "StopRule",
    "TopQ",
    "Uniform",
    "Uploads",
    "load_data",
    "train",
]
