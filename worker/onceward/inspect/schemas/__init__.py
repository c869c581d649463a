"""An app's wire format, published for producers and readers in any language."""

from .asyncapi import asyncapi_document
from .catalog import Catalog

__all__ = ["Catalog", "asyncapi_document"]
