"""Solver libraries. They know forms, never problems."""
