"""Schemes: what the users and the server exchange in a round, and what each does with it."""
