"""Explains a finding: its cause, the remedy that fits, the line to blame, and advice. No verdict rests on any of it."""
