"""Cell types taught from a few clicks, on top of what the nuclei network knows."""
