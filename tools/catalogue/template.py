"""A workflow in ComfyUI's API format, and the places in it that a row fills."""

import copy
import json
import re
from dataclasses import dataclass
from pathlib import Path

from ..client import Workflow
from ..manifest import WORDS, Row, node_task

MASK_LOADER = "catalogue_mask"
EXPORT = "In ComfyUI, save it with Export (API)."


@dataclass(frozen=True)
class Template:
    workflow: Workflow
    edit: str  # this and the next two are nodes' keys
    source: str
    reference: str
    savers: dict[str, str]  # each Save Image's key, by the folder that its pictures go to

    def fill(self, row: Row, uploads: dict[str, str]) -> Workflow:
        """`uploads` holds the server's name for each column's picture."""
        workflow = copy.deepcopy(self.workflow)
        workflow[self.source]["inputs"]["image"] = uploads["source"]
        workflow[self.reference]["inputs"]["image"] = uploads["reference"]
        inputs = workflow[self.edit]["inputs"]
        inputs |= {column: row.cells[column] for column in WORDS}
        inputs["task"] = node_task(row.cells["task"])
        if "mask" in uploads:
            loader_inputs = {"image": uploads["mask"], "channel": "red"}
            workflow[MASK_LOADER] = {"class_type": "LoadImageMask", "inputs": loader_inputs}
            inputs["mask"] = [MASK_LOADER, 0]
        return workflow


def read_template(path: Path) -> Template:
    try:
        return _template(json.loads(path.read_bytes()))
    except (json.JSONDecodeError, UnicodeDecodeError) as fault:
        raise ValueError(f"--workflow {path} is not JSON: {fault}. {EXPORT}") from fault
    except ValueError as fault:
        raise ValueError(f"--workflow {path} {fault}") from fault


def _template(workflow: Workflow) -> Template:
    """Nodes are found by type and wiring, because an export's keys are arbitrary numbers."""
    if not isinstance(workflow, dict) or not all(map(_is_node, workflow.values())):
        raise ValueError(f"is not in the API format. {EXPORT}")
    edit = _only(_of_type(workflow, "VicoEdit"), "VicoEdit node")
    inputs = workflow[edit]["inputs"]
    loaders = _of_type(workflow, "LoadImage")
    source = _only(loaders & _upstream(workflow, inputs.get("image")), "Load Image that leads to VicoEdit's image")
    reference = _only(
        (loaders - {source}) & _upstream(workflow, inputs.get("reference")),
        "further Load Image that leads to VicoEdit's reference",
    )
    return Template(workflow, edit, source, reference, _savers(workflow, edit))


def _is_node(value: object) -> bool:
    return isinstance(value, dict) and "class_type" in value and "inputs" in value


def _of_type(workflow: Workflow, class_type: str) -> set[str]:
    return {key for key, node in workflow.items() if node["class_type"] == class_type}


def _only(keys: set[str], what: str) -> str:
    if len(keys) != 1:
        raise ValueError(f"needs exactly one {what}, and has {len(keys)}. Start from one of the pack's templates.")
    return keys.pop()


def _upstream(workflow: Workflow, *values: object) -> set[str]:
    """The nodes that these input values depend on. A link is [key, output]; any other value is a widget's."""
    found: set[str] = set()
    waiting = list(values)
    while waiting:
        match waiting.pop():
            case [str(key), int()] if key in workflow and key not in found:
                found.add(key)
                waiting += workflow[key]["inputs"].values()
    return found


def _savers(workflow: Workflow, edit: str) -> dict[str, str]:
    savers: dict[str, str] = {}
    for key in sorted(_of_type(workflow, "SaveImage")):
        inputs = workflow[key]["inputs"]
        if edit not in _upstream(workflow, inputs.get("images")):
            continue
        last_part = str(inputs.get("filename_prefix", "")).rpartition("/")[2]
        folder = "_".join(re.findall(r"[\w-]+", last_part.lower())) or "result"
        if folder in savers:
            raise ValueError(f'has two Save Image nodes for "{folder}". End each filename_prefix differently.')
        savers[folder] = key
    if not savers:
        raise ValueError("saves nothing from VicoEdit. Connect a Save Image node after it.")
    return savers
