"""Change-data-capture for HPC schedulers."""
