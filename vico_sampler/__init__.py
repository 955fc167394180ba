"""VicoEdit on plain tensors and callables. Only the `host` subpackage knows ComfyUI."""

from .departure import DepartureMask
from .guidance import DPSGuidance, LatentPull
from .masks import ConceptMask
from .region import Region
from .sampler import Step, vico_edit
from .schedule import Schedule, noise_draws

__all__ = [
    "ConceptMask",
    "DPSGuidance",
    "DepartureMask",
    "LatentPull",
    "Region",
    "Schedule",
    "Step",
    "noise_draws",
    "vico_edit",
]
