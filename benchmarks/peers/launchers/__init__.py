"""How each sort of peer is installed and started. These run in our environment, unlike the workers."""

from pathlib import Path

PEERS = Path(__file__).resolve().parent.parent
