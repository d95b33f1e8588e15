"""The items' features and attributes as sent: what filters test and `fields` returns."""

from foldin.data.catalogue.catalogue import Catalogue

__all__ = ["Catalogue"]
