"""What every part needs: geometry, jobs, files, text and settings."""
