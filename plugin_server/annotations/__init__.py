"""Results as QuPath's GeoJSON, and as pictures."""
