"""The `global` backend. docs/problems/max-sum-rate.md gives the argument."""
