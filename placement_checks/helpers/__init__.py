"""Remedies that users call from their own Ray code."""
