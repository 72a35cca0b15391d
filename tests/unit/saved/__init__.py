"""Evidence as released versions saved it. These files are never regenerated."""

from pathlib import Path

SAVED = Path(__file__).parent
