"""Reports on run and sweep folders: one HTML file, a W&B Report, and files for a paper."""
