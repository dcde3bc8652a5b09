import os

from hypothesis import HealthCheck, settings

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["MPLBACKEND"] = "Agg"

# No deadline: an example may be the one that compiles a kernel.
common = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("seeded", derandomize=True, max_examples=40, **common)
settings.register_profile("thorough", derandomize=False, max_examples=1000, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
