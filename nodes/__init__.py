"""Node schemas and wiring."""

from comfy_api.latest import ComfyExtension, io

from .concept_encode import VicoConceptEncode
from .concept_mask import VicoConceptMask
from .dps_guidance import VicoDPSGuidance
from .edit import VicoEdit
from .edit_guider import VicoEditGuider
from .edit_sampler import VicoEditSampler
from .reference import VicoReference
from .restore import VicoRestore

NODES = [
    VicoEdit,
    VicoEditSampler,
    VicoEditGuider,
    VicoConceptEncode,
    VicoConceptMask,
    VicoDPSGuidance,
    VicoReference,
    VicoRestore,
]


class VicoEditExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES


async def comfy_entrypoint() -> VicoEditExtension:
    return VicoEditExtension()
