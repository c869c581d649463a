"""Builds the Collector ahead of the tests, whose time limit a first build may exceed."""

from . import build

print(build())
