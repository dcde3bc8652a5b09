"""A small federated learning loop that is charged for real bytes."""

from fl_core.bit_policy import BitPolicy, Outlook, Prices
from fl_core.link import Channel, Delivery, FreeLink, Link, LinkError, Overloaded, Uploads

__all__ = [
    "BitPolicy",
    "Channel",
    "Delivery",
    "FreeLink",
    "Link",
    "LinkError",
    "Outlook",
    "Overloaded",
    "Prices",
    "Uploads",
]
