from comfy.sd import CLIP
from comfy_api.latest import io

from ..vico_sampler.host.models.concepts import encode_concepts
from ..vico_sampler.method.phrases import parse_phrases
from .common import CATEGORY, Concepts, clip_input, node_output, phrase_inputs


class VicoConceptEncode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoConceptEncode",
            display_name="VicoEdit Concept Encode",
            category=CATEGORY,
            description="Encodes the things to keep and the things to change, so that the model can find them.",
            inputs=[clip_input(), *phrase_inputs()],
            outputs=[
                Concepts.Output(
                    display_name="concepts", tooltip="With both lists empty, guidance uses the word-free mask."
                )
            ],
        )

    @classmethod
    def execute(cls, clip: CLIP, keep: str, change: str) -> io.NodeOutput:
        phrases = parse_phrases(keep, change)
        return node_output(cls, encode_concepts(clip, phrases) if phrases else None)
