"""Edit each row of a manifest, or each photograph in a folder, on a running ComfyUI. A rerun skips what is done."""

import argparse
import io
import sys
from pathlib import Path

import requests

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tools.catalogue.folder import folder_rows  # noqa: E402
from tools.catalogue.run import edit_rows  # noqa: E402
from tools.catalogue.template import read_template  # noqa: E402
from tools.client import Client  # noqa: E402
from tools.manifest import TASKS, WORDS, Row, read_rows  # noqa: E402

FOLDER_OPTIONS = ("reference", *WORDS, "task")


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _url(text: str) -> str:
    return (text if "://" in text else f"http://{text}").rstrip("/")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python tools/catalogue", description=__doc__)
    top.add_argument("input", type=_path, help="a CSV manifest, or a folder of photographs")
    top.add_argument("--server", type=_url, default="http://127.0.0.1:8188", help="default: %(default)s")
    top.add_argument(
        "--workflow", type=_path, default=ROOT / "docs" / "catalogue.json", help="an API export; default: Kontext"
    )
    top.add_argument("--out", type=_path, help="default: NAME-results, beside the input")
    folder = top.add_argument_group("for a folder, in place of the manifest's columns")
    folder.add_argument("--reference", type=_path, help="a picture of the subject")
    folder.add_argument("--prompt", help="a caption of the finished pictures")
    folder.add_argument("--source-prompt", help="a caption of the photographs as they are")
    folder.add_argument("--keep", help="what stays, separated by commas")
    folder.add_argument("--change", help="the old and the new subject, separated by commas")
    folder.add_argument("--task", choices=TASKS, help="default: replace")
    return top


def _rows(options: argparse.Namespace) -> list[Row]:
    given = {name: str(getattr(options, name)) for name in FOLDER_OPTIONS if getattr(options, name)}
    if options.input.is_dir():
        return folder_rows(options.input, given)
    if not options.input.is_file():
        raise ValueError(f"{options.input} does not exist. Give a CSV manifest, or a folder of photographs.")
    if given:
        name = next(iter(given))
        raise ValueError(f"--{name.replace('_', '-')} is for a folder. With a manifest, fill in its {name} column.")
    return read_rows(options.input)


def _default_out(source: Path) -> Path:
    name = source.name if source.is_dir() else source.stem
    return source.parent / f"{name}-results"


def main() -> int:
    top = parser()
    options = top.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows redirects in a code page that lacks most scripts
    try:
        rows = _rows(options)
        template = read_template(options.workflow)
        failures = edit_rows(rows, template, Client(options.server), options.out or _default_out(options.input))
    except requests.RequestException as fault:
        advice = "Start it or correct --server, and run this again."
        top.exit(2, f"No answer from ComfyUI at {options.server} ({type(fault).__name__}). {advice}\n")
    except (ValueError, OSError) as fault:
        top.exit(2, f"{fault}\n")
    except KeyboardInterrupt:
        top.exit(130, "Stopped. Run this again to resume.\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
