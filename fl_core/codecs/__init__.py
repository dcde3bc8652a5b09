"""Codecs: each turns a vector into real bytes, and a round is charged for exactly those."""

from fl_core.codecs.base import Codec
from fl_core.codecs.emq import EMQ
from fl_core.codecs.fitted import Fitted
from fl_core.codecs.float32 import Float32
from fl_core.codecs.mixed import MixedResolution
from fl_core.codecs.top_q import TopQ
from fl_core.codecs.uniform import Aquila, Uniform

__all__ = ["EMQ", "Aquila", "Codec", "Fitted", "Float32", "MixedResolution", "TopQ", "Uniform"]
