"""Demo, tests, benchmark and evaluation. Each sets up what it needs, in .dev/, on first use."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from tools.environment import OUTPUT, ROOT, prepare  # noqa: E402

MODELS = ["miniature", "kontext", "qwen"]
PRESETS = ["paper", "exact", "balanced", "fast"]  # the pack cannot be imported before the environment exists
INSIDE = "VICOEDIT_DEV_READY"


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(description=__doc__)
    commands = top.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="edits through a real ComfyUI server")
    demo.add_argument("--model", choices=MODELS, default="miniature", help="kontext and qwen download released weights")
    demo.add_argument("--image", type=_path, help="the photograph")
    demo.add_argument("--reference", type=_path, help="a picture of the subject")
    demo.add_argument("--prompt", help="a caption of the finished picture")
    demo.add_argument("--out", type=_path, default=OUTPUT / "demo.png")

    commands.add_parser("test", help="the tests; further arguments go to pytest")
    commands.add_parser("lint", help="ruff on all code, mypy on the source")

    bench = commands.add_parser("bench", help="time the presets beside a literal port of the paper")
    bench.add_argument("part", nargs="?", choices=["presets", "counts", "nodes", "pictures", "jobs"], default="presets")
    bench.add_argument(
        "--model", choices=[*MODELS, "wide"], help="default: kontext on a GPU, and else wide or the miniature"
    )
    bench.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS, help="those to time; default: all")
    bench.add_argument("--compile", action="store_true", help="also time each preset with compiled blocks")
    bench.add_argument("--fp8", action="store_true", help="store the transformer's weights in fp8")
    bench.add_argument("--vram", type=float, metavar="GIB", help="cap the GPU's memory")

    evaluate = commands.add_parser("evaluate", help="score presets, ablations and alternatives")
    evaluate.add_argument("--model", choices=[*MODELS, "true-cfg", "baked", "studio", "real"], default="miniature")
    evaluate.add_argument("--vae", type=_path, help="the studio's autoencoder; default: stabilityai/sd-vae-ft-mse")
    evaluate.add_argument("--megapixels", type=float, nargs="+", default=[0.25], help="the studio's working sizes")
    evaluate.add_argument("--pairs", nargs="+", help="the studio's pairs or the real ones; default: all")
    evaluate.add_argument("--pictures", type=_path, help="the folder of real pairs, or of their repositories' clones")
    evaluate.add_argument("--labels", type=_path, help="their boxes; default: tests/real/development.json")
    evaluate.add_argument("--cases", type=_count, help="default: 16 a row, or the whole manifest")
    evaluate.add_argument("--seed", type=int, default=1)
    evaluate.add_argument("--rows", nargs="+", help="default: all on the miniature, and otherwise the presets")
    evaluate.add_argument("--tasks", nargs="+", choices=["replace", "add", "add across styles", "same kind", "remove"])
    evaluate.add_argument(
        "--manifest", type=_path, help="a CSV file of your own cases, scored with the paper's metrics"
    )
    evaluate.add_argument(
        "--dreambooth", type=_path, metavar="FOLDER", help="write a starter --manifest from it, and stop"
    )
    evaluate.add_argument("--dino", default="facebook/dinov2-small")
    evaluate.add_argument("--clip", default="openai/clip-vit-base-patch32")
    evaluate.add_argument("--out", type=_path, default=OUTPUT / "evaluation")
    return top


def main() -> int:
    top = parser()
    options, rest = top.parse_known_args()
    if rest and options.command != "test":
        top.error(f"unrecognised arguments: {' '.join(rest)}")
    if INSIDE in os.environ:
        from tools import commands

        try:
            return getattr(commands, options.command)(options, rest) or 0
        except (ValueError, FileNotFoundError) as fault:
            return top.exit(2, f"{fault}\n")
    needs = ["test"] if options.command in ("test", "lint") else []
    if options.command == "evaluate" and options.manifest and not options.dreambooth:
        needs = ["metrics"]
    python, host = prepare(needs)
    environment = os.environ | {INSIDE: "1", "COMFYUI_PATH": str(host), "PYTHONUTF8": "1"}
    return subprocess.run([python, ROOT / "tools" / "dev.py", *sys.argv[1:]], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
