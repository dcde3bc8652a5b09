"""The named power problems, one a file."""
