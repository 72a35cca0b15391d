"""Evidence as released versions saved it. These files are never regenerated."""

from pathlib import Path

SAVED = Path(__file__).parent
EVIDENCE_FILES = sorted([*SAVED.glob("*.json"), *SAVED.glob("h200/*.json"), *SAVED.glob("recordings/**/evidence.json")])
"""A recording also has JSON files that are not evidence."""
