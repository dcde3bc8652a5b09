"""Seeded studies. Each module's ``run(out, seed=0)`` writes CSV and PNG files, and returns their paths."""

#: Each study's name on the command line, and what it shows.
STUDIES = {
    "rounds": "Rounds that each power policy gets from the same budgets",
    "frontier": "The exact energy-latency frontier, and the network's map",
    "straggler": "Codecs and power policies under a latency budget",
    "emq": "Codecs and power policies under both budgets",
    "alaq": "Fixed widths, A-LAQ and the bit planner against energy",
    "stopping": "Causal and non-causal stops over random access",
    "gadmm": "Error against energy for the ADMM family",
    "scheduling": "Independent-set heuristics, and GPR-aided scheduling",
    "agreement": "How often each backend reaches the proven optimum",
    "speed": "The solvers' time beside their peers', up to 5,000 users",
    "codec-speed": "The codecs' time beside a plain copy",
    "slot-speed": "Random-access slots simulated per second",
}
