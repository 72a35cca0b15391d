"""Keeps a run's secrets out of its log and its evidence."""
