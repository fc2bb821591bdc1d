"""How the shipped weights are made from public data. None of this is in the wheel."""
