"""Real worker processes under real faults, judged from outside. `python -m tests.chaos --help` runs it."""
