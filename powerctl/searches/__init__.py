"""Searches that several backends share. They know no solver."""
