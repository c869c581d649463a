"""`onceward demo`: a worker is killed while it charges cards, and a ledger outside it shows what happened."""
