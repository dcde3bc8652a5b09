"""Solvers that exploit each problem's structure, and prove a bound."""
