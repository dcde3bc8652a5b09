"""Radio models: each turns a network into an uplink, or payloads into time and energy."""

from powerctl.radio.cell_free import CellFree
from powerctl.radio.deployment import Deployment, deploy
from powerctl.radio.gain_files import GainTable, read_gains

__all__ = ["CellFree", "Deployment", "GainTable", "deploy", "read_gains"]
