"""A-LAQ on a bit schedule: it sees each round's progress only once that round is over."""

import time
from dataclasses import replace

from powerctl.backend import Limits
from problems import BitSchedule
from problems.discrete.alaq import ALAQ

_PUBLISHED = ALAQ()


def bit_schedule(problem: BitSchedule, limits: Limits, rule: ALAQ = _PUBLISHED) -> list[int]:
    """Follow `rule`, within the problem's range of widths, until the next round can't be paid for."""
    deadline = time.perf_counter() + limits.seconds
    rule = replace(rule, min_bits=problem.min_bits, max_bits=problem.max_bits)
    widths: list[int] = []
    spent = 0
    for allowance in problem.allowance[1:].tolist():
        width = rule.next_width(widths, problem.progress[: len(widths)], allowance - spent)
        if spent + width > allowance or time.perf_counter() > deadline:
            break
        widths.append(width)
        spent += width
    return widths
