"""The `cells` grounder, which measures nuclei and the tissue map."""
