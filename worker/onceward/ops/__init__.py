"""Watching and tending a running app: queries, audits, telemetry and probes."""
