"""Regression suites: what they hold, how they are run and compared, and their reports."""
