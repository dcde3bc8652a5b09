"""Each problem as a form that an engine solves, and the way back to a point."""
