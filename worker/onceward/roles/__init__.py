"""The three ways to hold a partition: as a worker, to recover it, or for a direct caller."""
