"""Models that score or embed records. Importing this package imports neither torch nor transformers."""

from tokenmill.models.reference import ModelRef

__all__ = ["ModelRef"]
