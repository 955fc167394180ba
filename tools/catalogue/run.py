"""Give the server each row that is not done, one at a time."""

import hashlib
import json
import sys
from pathlib import Path

import requests
from tqdm import tqdm

from ..client import Client, Workflow
from ..manifest import Row
from .results import Result, plan_results
from .template import Template
from .uploads import read_uploads

CACHED = "ComfyUI had this edit in its cache, and gave no report."


def edit_rows(rows: list[Row], template: Template, client: Client, out: Path) -> int:
    """The number of rows that failed. A server that stops answering ends the run."""
    if not client.call("GET", "/object_info/VicoEdit").json():
        raise ValueError(f"The ComfyUI at {client.url} has no VicoEdit node. Install the pack there, and restart it.")
    out.mkdir(parents=True, exist_ok=True)
    failures = 0
    plan = list(zip(rows, plan_results(rows, out), strict=True))
    for row, result in tqdm(plan, unit="row", disable=None):
        try:
            report = _edit(row, result, template, client)
        except requests.RequestException:  # an OSError too, but not this row's fault
            raise
        except (ValueError, OSError) as fault:
            failures += 1
            tqdm.write(f"{result.name}: FAILED ({row.where}). {fault}", file=sys.stderr)
        else:
            tqdm.write(f"{result.name}: {report}")
            sys.stdout.flush()  # a log file should show progress too
    print(f"{len(rows) - failures} of {len(rows)} done, {failures} failed. Results are in {out}")
    return failures


def _edit(row: Row, result: Result, template: Template, client: Client) -> str:
    row.check()
    uploads = read_uploads(row)
    fingerprint = _fingerprint(template.fill(row, {column: upload.name for column, upload in uploads.items()}))
    report = result.saved_report(fingerprint)
    if report is not None:
        return f"already done. {report}"

    names = {column: client.upload_bytes(upload.content, upload.name) for column, upload in uploads.items()}
    outputs = client.run(template.fill(row, names), targets=list(template.savers.values()))
    pictures = {
        folder: [client.download(file) for file in outputs[key]["images"]] for folder, key in template.savers.items()
    }
    report = " ".join(outputs[template.edit]["text"]) if template.edit in outputs else CACHED
    result.save(pictures, report, fingerprint)
    return f"saved. {report}"


def _fingerprint(workflow: Workflow) -> str:
    """Of what runs, so without the nodes' titles."""
    nodes = {key: [node["class_type"], node["inputs"]] for key, node in workflow.items()}
    return hashlib.sha256(json.dumps(nodes, sort_keys=True).encode()).hexdigest()
