"""Opening slides, and reading their pixels in QuPath's frame."""
