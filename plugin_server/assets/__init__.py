"""Files that ship with the package. README.md here credits them."""

from pathlib import Path

DEMO_SLIDE = Path(__file__).parent / "CMU-1-Small-Region.svs"
