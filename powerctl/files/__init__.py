"""Readers of gain files."""
