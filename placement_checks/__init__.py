"""Proves on which GPU each Ray Tune trial really ran."""
