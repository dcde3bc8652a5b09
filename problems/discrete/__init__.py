"""The problems over whole numbers: bit widths and schedules."""
