"""Any model's edit, put back into its full-size source: what the VicoRestore node does."""

from functools import partial
from typing import NamedTuple

from comfy.model_management import throw_exception_if_processing_interrupted
from comfy.sd import VAE
from torch import Tensor

from ..pictures.align import Match, align
from ..pictures.change import CELL, Change
from ..pictures.findings import CUT_OFF, Findings, examine
from ..pictures.inputs import item
from ..pictures.job import Job
from ..pictures.restore import PlacedEdit, restore
from .models.vae import decode_picture, encode_picture, size_multiple


class Restored(NamedTuple):
    match: Match
    findings: Findings
    cut_off: bool  # by the edit's own edge, where the source goes on


def restore_pictures(job: Job, vae: VAE | None) -> tuple[Tensor, Tensor, list[Restored]]:
    """The edits are the job's one reference."""
    images, masks = job.blank_results()
    results = []
    for index in range(job.edits):
        throw_exception_if_processing_interrupted()
        # VAE Encode drops alpha, so the model saw the colours under it, and not a blank ground.
        colour, (edited, _) = item(images, index)[:, :3], job.subject(index)[0]
        match = align(colour, edited)
        if match is None:
            raise ValueError(
                f"edited does not match source in item {index + 1}: it shows another scene, or the model moved too "
                "much of it. Give source the picture that was edited, or use the edit as it is."
            )
        edit, allowed = PlacedEdit(edited, match.placement, job.size), job.mask(index)
        overview = edit.overview(CELL if vae is None else size_multiple(vae))
        change = restore(colour, item(masks, index), edit, overview, allowed, partial(_through, vae))
        findings = examine(change, overview, job.size, allowed, kept=[])
        results.append(Restored(match, findings, _cut_off(change, edit)))
    return images.movedim(1, -1), masks[:, 0], results


def _through(vae: VAE | None, picture: Tensor) -> Tensor:
    return picture if vae is None else decode_picture(vae, encode_picture(vae, picture))


def _cut_off(change: Change, edit: PlacedEdit) -> bool:
    height, width = edit.source_size
    box, new = edit.placement.covered(edit.source_size), change.new_content[0, 0]
    edges = new[0], new[-1], new[:, 0], new[:, -1]
    gaps = box.top, height - box.bottom, box.left, width - box.right
    return any(gap > 0 and edge.mean() > CUT_OFF for gap, edge in zip(gaps, edges, strict=True))
