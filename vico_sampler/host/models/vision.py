"""The host's own nodes for text encoders that are shown the references.

Each node scales the pictures and picks the system prompt. None is given a VAE, since the references come encoded.
Each is imported when it is called, since it brings `comfy_api` and all the host's nodes with it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from comfy.sd import CLIP
from torch import Tensor

type Conditioning = list[list[Any]]
type Vision = Callable[[CLIP, str, Sequence[Tensor]], Conditioning]  # the images, if any, are [1, height, width, 3]


def qwen_edit(clip: CLIP, text: str, images: Sequence[Tensor]) -> Conditioning:
    from comfy_extras.nodes_qwen import TextEncodeQwenImageEdit

    return TextEncodeQwenImageEdit.execute(clip, text, None, *images)[0]


def qwen_edit_plus(clip: CLIP, text: str, images: Sequence[Tensor]) -> Conditioning:
    from comfy_extras.nodes_qwen import TextEncodeQwenImageEditPlus

    return TextEncodeQwenImageEditPlus.execute(clip, text, None, *images)[0]


def joy_image_edit(clip: CLIP, text: str, images: Sequence[Tensor]) -> Conditioning:
    from comfy_extras.nodes_joyimage import TextEncodeJoyImageEdit

    return TextEncodeJoyImageEdit.execute(clip, text, images=_numbered(images))[0]


def mage_flow_edit(clip: CLIP, text: str, images: Sequence[Tensor]) -> Conditioning:
    from comfy_extras.nodes_mage import TextEncodeMageFlowEdit

    positive, negative, _ = TextEncodeMageFlowEdit.execute(clip, text, "", images=_numbered(images)).result
    return positive if text else negative  # whose empty prompt is a space


def boogu_edit(clip: CLIP, text: str, images: Sequence[Tensor]) -> Conditioning:
    from comfy_extras.nodes_boogu import TextEncodeBooguEdit

    positive, negative = TextEncodeBooguEdit.execute(clip, text, "", images=_numbered(images)).result
    return positive if text else negative  # which is not shown the pictures


def _numbered(images: Sequence[Tensor]) -> dict[str, Tensor]:
    return {f"image_{number}": image for number, image in enumerate(images, 1)}
