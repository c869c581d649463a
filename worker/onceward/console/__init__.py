"""The operator's page: rendered on the server from the shared queries."""

from .access import Access
from .server import serving

__all__ = ["Access", "serving"]
