"""A loader node for the miniature, whose text encoder the stock loaders cannot build."""

from comfy_api.latest import ComfyExtension, io

from . import load


class VicoMiniatureLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoMiniatureLoader",
            display_name="Load the miniature",
            category="tests",
            outputs=[io.Model.Output(), io.Clip.Output(), io.Vae.Output()],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(load.load_model(), load.load_clip(), load.load_vae())


class MiniatureExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [VicoMiniatureLoader]
