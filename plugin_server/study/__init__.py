"""One request's slide, area and layers, and the selections and statistics over them."""
