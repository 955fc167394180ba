"""VicoEdit on plain tensors and callables. Only the `host` subpackage knows ComfyUI."""

from .method.departure import DepartureMask
from .method.few_steps import chained_edit
from .method.guidance import DPSGuidance
from .method.loop import Step, vico_edit
from .method.masks import ConceptMask
from .method.region import Region
from .method.schedule import Schedule, noise_draws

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
