"""Creates a journal, or brings one of format 1 up to format 2."""
