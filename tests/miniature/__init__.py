"""The miniature. Placed in `custom_nodes`, as the tests and the demo do, this folder adds its loader node."""


async def comfy_entrypoint():
    from .loader_node import MiniatureExtension  # the scenes and scores are usable without ComfyUI

    return MiniatureExtension()
