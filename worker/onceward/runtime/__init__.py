"""Ways to wait, retry and stay apart, which know nothing of commands."""
