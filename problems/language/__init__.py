"""The modelling language: expressions, programs, and the standard form that all solvers share."""
