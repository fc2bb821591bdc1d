"""Makes the three networks for haematoxylin and DAB.

`python -m recipes.immunostain` trains the H&E nuclei model further on its own fields, repainted, so
the detector has seen no real immunostain. The modules `dyes` and `pigment` train the two checks.
"""
