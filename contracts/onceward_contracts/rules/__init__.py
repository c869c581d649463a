"""The protocol's decisions. Time and epoch are arguments; writes go into a batch for the caller to commit."""
