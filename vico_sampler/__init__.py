"""VicoEdit on plain tensors and callables. Only the `host` subpackage knows ComfyUI."""

from .chained import chained_edit
from .departure import DepartureMask
from .guidance import DPSGuidance
from .masks import ConceptMask
from .region import Region
from .sampler import Step, vico_edit
from .schedule import Schedule, noise_draws

__all__ = [
    "ConceptMask",
    "DPSGuidance",
    "DepartureMask",
    "Region",
    "Schedule",
    "Step",
    "chained_edit",
    "noise_draws",
    "vico_edit",
]
