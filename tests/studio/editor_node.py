"""The ideal editor as a node, for the demo's server."""

from comfy_api.latest import ComfyExtension, io

from .ideal import ideal_clip, ideal_model
from .photographs import PAIRS, load_pair


class VicoStudioEditor(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoStudioEditor",
            display_name="Load the studio's ideal editor",
            category="tests",
            inputs=[io.Vae.Input("vae"), io.Combo.Input("pair", options=PAIRS)],
            outputs=[io.Model.Output(), io.Clip.Output()],
        )

    @classmethod
    def execute(cls, vae, pair) -> io.NodeOutput:
        return io.NodeOutput(ideal_model(vae, load_pair(pair)), ideal_clip())


class StudioExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [VicoStudioEditor]
