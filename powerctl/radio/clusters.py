"""Which pilot each user sends, and which APs serve it. Gains are linear, AP × user or a stack of those."""

import numpy as np
from numpy.typing import ArrayLike

from powerctl.radio.arrays import Floats, Indices, Mask


def quietest_pilots(gains: Floats, pilots: int) -> Indices:
    """Give each user in turn the pilot that is quietest at its strongest AP (Algorithm 3.1)."""
    users = gains.shape[-1]
    strongest = gains.argmax(axis=-2)
    if gains.ndim == 2:
        assigned = np.arange(users, dtype=np.int64)
        for user, ap in enumerate(strongest.tolist()[pilots:], pilots):
            assigned[user] = np.bincount(assigned[:user], gains[ap, :user]).argmin()
        return assigned
    # Every network of the stack counts into bins of its own.
    members = np.arange(len(gains))
    offsets = pilots * members
    bins = np.arange(users)[:, None] + offsets
    for user in range(pilots, users):
        heard = gains[members, strongest[:, user], :user].T
        bins[user] = offsets + np.bincount(bins[:user].ravel(), heard.ravel()).reshape(-1, pilots).argmin(1)
    return (bins - offsets).T


def serving_clusters(gains: Floats, pilot_index: Indices) -> Mask:
    """Each user's strongest AP serves it, and each AP serves its strongest user on every pilot."""
    aps, users = gains.shape[-2:]
    serving: Mask = np.arange(aps)[:, None] == gains.argmax(axis=-2)[..., None, :]
    by_ap = serving.reshape(-1, users)
    rows = np.arange(len(by_ap))
    for pilot in np.unique(pilot_index):
        heard = (gains * (pilot_index == pilot)[..., None, :]).reshape(-1, users)
        loudest = heard.argmax(axis=1)
        by_ap[rows, loudest] |= heard[rows, loudest] > 0
    return serving


def checked_pilots(pilot_index: ArrayLike, shape: tuple[int, ...], pilots: int) -> Indices:
    """One pilot per user. A stack takes a row for each network, or one for all."""
    index = _array("pilot_index", pilot_index)
    full = (*shape[:-2], shape[-1])
    if index.shape not in (full, shape[-1:]):
        raise ValueError(
            f"pilot_index has shape {index.shape}, but gains_db has shape {shape}: "
            "it needs one pilot per user, and users are the columns"
        )
    if index.dtype.kind not in "iuf":
        raise ValueError("pilot_index must hold whole numbers")
    valid = (index >= 0) & (index < pilots) & (index == np.floor(index))
    if not valid.all():
        *member, user = place = tuple(np.argwhere(~valid)[0])
        raise ValueError(
            f"pilot_index of user {user}{_in_network(member)} is {index[place]:g}, but with pilots={pilots} "
            f"it must be a whole number from 0 to {pilots - 1}: count from 0, or raise pilots"
        )
    return np.broadcast_to(index.astype(np.int64), full)


def checked_serving(serving: ArrayLike, shape: tuple[int, ...]) -> Mask:
    """True where an AP serves a user. A stack takes a table for each network, or one for all."""
    table = _array("serving", serving)
    if table.shape not in (shape, shape[-2:]):
        raise ValueError(
            f"serving has shape {table.shape}, but gains_db has shape {shape}: "
            "it needs a row per AP and a column per user, with 1 where the AP serves the user"
        )
    if table.dtype.kind != "b" and (table.dtype.kind not in "iuf" or ((table != 0) & (table != 1)).any()):
        raise ValueError("serving must hold only 0 and 1, or False and True")
    served = table.any(axis=-2)
    if not served.all():
        *member, user = np.argwhere(~served)[0]
        raise ValueError(f"no AP serves user {user}{_in_network(member)}: its column of serving is all 0")
    return np.broadcast_to(table.astype(np.bool_), shape)


def _array(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None


def _in_network(member: list[int]) -> str:
    return f" in network {member[0]}" if member else ""
