"""The studio. Placed in `custom_nodes`, as the demo does, this folder adds the ideal editor's node."""


async def comfy_entrypoint():
    from .editor_node import StudioExtension  # the pairs and scores are usable without ComfyUI

    return StudioExtension()
