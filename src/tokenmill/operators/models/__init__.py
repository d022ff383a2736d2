"""Models that score or embed records. Importing this package imports neither torch nor transformers."""

from tokenmill.operators.models.devices import gpu_for_children, local_gpu
from tokenmill.operators.models.reference import ModelRef
from tokenmill.operators.models.resolving import resolve_model
from tokenmill.operators.models.serving import annotate

__all__ = ["ModelRef", "annotate", "gpu_for_children", "local_gpu", "resolve_model"]
