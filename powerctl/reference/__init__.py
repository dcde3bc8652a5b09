"""The published algorithms, one a file, in plain NumPy and SciPy."""
