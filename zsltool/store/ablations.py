"""The results of ablations, one JSON file each, in a folder beside the runs of their cells."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zsltool.errors import ZslError
from zsltool.store.files import damaged, read_record, write_record


@dataclass(frozen=True)
class Ablations:
    runs_dir: Path

    def file(self, name: str) -> Path:
        return self.runs_dir / "ablations" / f"{name}.json"

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.file("any").parent.glob("[!.]*.json"))

    def write(self, results: dict[str, Any]) -> None:
        write_record(self.file(results["name"]), results)

    def read(self, name: str) -> dict[str, Any]:
        if name not in self.names():
            known = f"There are: {', '.join(self.names())}." if self.names() else "Run `zsltool ablate` first."
            raise ZslError(f"There is no ablation '{name}' in {self.runs_dir}. {known}")
        remedy = "Run the same `zsltool ablate` again: its finished cells are kept."
        results = read_record(self.file(name), remedy)
        if not results.keys() >= {"name", "title", "rows", "notes"}:
            raise damaged(self.file(name), remedy)
        version = results.pop("format")
        return _from_format_1(results) if version == 1 else results


def _from_format_1(results: dict[str, Any]) -> dict[str, Any]:
    """It had one data set, and no intervals, tests or curves."""
    lacking: dict[str, Any] = {"dataset": "", "intervals": {}, "p": None, "best": False, "transductive": False}
    rows = [row | lacking | {"title": row["name"]} for row in results["rows"]]
    columns = ["unseen", "seen", "harmonic", "zsl", "ausuc", "test_tuned_harmonic", "parameters", "multiply_adds"]
    caption = "Means over seeds, with their standard deviations where there are several."
    return results | {"rows": rows, "means": [], "curves": [], "columns": columns, "caption": caption}
