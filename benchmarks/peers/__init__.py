"""The systems that Onceward is measured against, listed in `registry`.

Each worker here runs in an environment of its own, where Onceward and its dependencies are absent.
"""
