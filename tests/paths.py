"""Directories that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"  # one directory for each format version
SAMPLES = ROOT.parent / "shared" / "samples"  # real data sets; tests skip if it is absent
