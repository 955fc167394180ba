"""Results on disk, each with a record of the job that made it."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..manifest import Row

RECORDS = ".done"


@dataclass(frozen=True)
class Result:
    out: Path
    name: str

    @property
    def record_path(self) -> Path:
        return self.out / RECORDS / f"{self.name}.json"

    def saved_report(self, fingerprint: str) -> str | None:
        """VicoEdit's report, if this very job is done and its pictures are still there."""
        if not self.record_path.exists():
            return None
        record = json.loads(self.record_path.read_bytes())
        complete = all((self.out / file).exists() for file in record["files"])
        return record["report"] if complete and record["fingerprint"] == fingerprint else None

    def save(self, pictures: dict[str, list[bytes]], report: str, fingerprint: str) -> None:
        """`pictures` holds a batch for each folder. The record goes first and returns last, so half a row is redone."""
        self.record_path.unlink(missing_ok=True)
        files = []
        for folder, batch in pictures.items():
            for number, content in enumerate(batch, start=1):
                file = f"{folder}/{self.name}.png" if number == 1 else f"{folder}/{self.name}.{number}.png"
                _write_whole(self.out / file, content)
                files.append(file)
        record = {"fingerprint": fingerprint, "report": report, "files": files}
        _write_whole(self.record_path, json.dumps(record).encode())


def plan_results(rows: list[Row], out: Path) -> list[Result]:
    """Named after each source's whole file name, and numbered where that repeats."""
    taken = set()  # caseless, as file names are on Windows and macOS
    results = []
    for row in rows:
        name = source = row.path("source").name
        repeat = 1
        while name.casefold() in taken:
            repeat += 1
            name = f"{source}-{repeat}"
        taken.add(name.casefold())
        results.append(Result(out, name))
    return results


def _write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)
