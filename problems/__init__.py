"""What is optimized: data and mathematics, one problem a file."""

from problems.alaq import ALAQ
from problems.allocation import Allocation, BalancedAllocation, BudgetAllocation, Reception
from problems.balanced_weight import BalancedWeight
from problems.base import Problem
from problems.bit_schedule import BitSchedule, Schedule
from problems.block_assignment import Assignment, BlockAssignment
from problems.independent_set_schedule import IndependentSetSchedule, Selection
from problems.max_min_efficiency import MaxMinEfficiency
from problems.max_min_rate import MaxMinRate
from problems.max_rounds import MaxRounds
from problems.max_sum_rate import MaxSumRate
from problems.min_max_latency import MinMaxLatency
from problems.min_power import MinPower
from problems.power import PowerProblem
from problems.round_gap import RoundGap
from problems.uplink import Uplink
from problems.weighted_energy_latency import WeightedEnergyLatency
from problems.weighted_energy_straggler import WeightedEnergyStraggler

__all__ = [
    "ALAQ",
    "Allocation",
    "Assignment",
    "BalancedAllocation",
    "BalancedWeight",
    "BitSchedule",
    "BlockAssignment",
    "BudgetAllocation",
    "IndependentSetSchedule",
    "MaxMinEfficiency",
    "MaxMinRate",
    "MaxRounds",
    "MaxSumRate",
    "MinMaxLatency",
    "MinPower",
    "PowerProblem",
    "Problem",
    "Reception",
    "RoundGap",
    "Schedule",
    "Selection",
    "Uplink",
    "WeightedEnergyLatency",
    "WeightedEnergyStraggler",
]
