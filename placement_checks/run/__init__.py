"""Runs a scenario and records what happens."""
