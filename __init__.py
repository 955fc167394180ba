"""VicoEdit for ComfyUI: put this subject into that photograph."""

from .nodes import comfy_entrypoint

WEB_DIRECTORY = "web"

__all__ = ["WEB_DIRECTORY", "comfy_entrypoint"]
