"""Checks of the radios' scalar settings, and the sizes past which a network is refused."""

import numbers

from problems.checks import MAX_SPARSE_USERS, MAX_USERS, number, whole_number

# Users or access points of a dense network, subchannels and blocks.
MAX_NODES = MAX_USERS
MAX_SPARSE_NODES = MAX_SPARSE_USERS
MAX_SPARSE_LINKS = 50_000_000
# 4 GB for the larger of a stack's gains and its interference.
MAX_STACK_ENTRIES = 500_000_000
# These two keep a receiver under about 2 GB.
MAX_TABLE_ENTRIES = 25_000_000
MAX_MATRIX_ENTRIES = 10_000_000
MAX_SAMPLES = 1_000_000
# Far beyond any transmitter, and still far from overflow in a product of powers and gains.
WATTS = (1e-15, 1e6)


def positive(name: str, value: float) -> float:
    return number(name, value, positive=True)


def within(name: str, value: float, least: float, most: float) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def dense_count(name: str, value: int) -> int:
    count = whole_number(name, value)
    if count > MAX_NODES:
        raise ValueError(
            f"{name} is {count:,}, and the limit is {MAX_NODES:,}. "
            f"CellFree().drop(reach=...) builds sparse networks of up to {MAX_SPARSE_NODES:,}"
        )
    return count


def check_stack(count: int, aps: int, users: int) -> None:
    most = MAX_STACK_ENTRIES // (users * max(aps, users))
    if count > most:
        raise ValueError(
            f"the stack has {count:,} networks, and the limit at {users:,} users and {aps:,} APs is "
            f"{most:,}: work in chunks, which deploy(count=..., first=...) draws from one seed"
        )


def check_tables(aps: int, users: int) -> None:
    if aps * users**2 > MAX_TABLE_ENTRIES:
        raise ValueError(
            f"APs × users² is {aps * users**2:,}, and the limit is {MAX_TABLE_ENTRIES:,}. "
            "Only receiver='mr' without correlation takes larger networks"
        )


def check_matrices(links: int, antennas: int) -> None:
    if links * antennas**2 > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"APs × users × antennas² is {links * antennas**2:,}, and the limit with correlation or an MMSE "
            f"receiver is {MAX_MATRIX_ENTRIES:,}"
        )
