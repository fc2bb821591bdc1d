"""The tissue map of a slide, as annotations."""
