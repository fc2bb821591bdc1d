"""What a request can do to a slide: a module or a folder for each operation."""
