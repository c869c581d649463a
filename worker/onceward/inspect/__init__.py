"""Looking into a running app, and tending it: queries, audits, checks and operators' decisions."""
