"""Searches around any backend: they call a solver many times, and know none."""
