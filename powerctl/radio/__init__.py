"""Radio models: each turns a network into an uplink, or payloads into time and energy."""

from powerctl.files.gain_files import GainTable, read_gains
from powerctl.radio.cell_free import CellFree
from powerctl.radio.deployment import Deployment, deploy

__all__ = ["CellFree", "Deployment", "GainTable", "deploy", "read_gains"]
