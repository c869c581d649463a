"""Reads topics from outside any group."""
