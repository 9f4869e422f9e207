"""What the kit found, as a file that is safe to send and as text to read."""

import getpass
import json
import os
import re
import socket
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
OUTCOMES = ("passed", "failed", "skipped", "measured")


@dataclass
class Result:
    name: str
    outcome: str
    detail: str = ""
    figures: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.outcome not in OUTCOMES:
            raise ValueError(f"{self.outcome!r} is not an outcome")


def private_words() -> list[str]:
    host = socket.gethostname()
    words = [host, host.partition(".")[0], Path(os.path.expanduser("~")).name]
    try:
        return [*words, getpass.getuser()]
    except (KeyError, OSError):  # a container's user may have no name
        return words


def scrub(text: str, folders: Iterable[str], words: Iterable[str]) -> str:
    """Leaves only the last part of each path. `folders` are those whose names may hold spaces."""
    for folder in sorted(folders, key=len, reverse=True):
        if folder.strip("/"):
            text = re.sub(re.escape(folder) + r"(?![\w.-])", "/...", text)
    text = re.sub(r"(?:(?<![\w.])|(?<=-[A-Za-z])|(?<=-isystem))(?:/[^\s/'\":,()]+)+/", ".../", text)
    for word in sorted(filter(None, words), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", "<private>", text)
    return text


def line_of(result: dict[str, Any]) -> str:
    figures = ", ".join(
        f"{key} {value:.5g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in result["figures"].items()
        if isinstance(value, int | float)
    )
    text = ": ".join(filter(None, (result["name"], result["detail"]))).replace(
        "\n", "\n" + 13 * " "
    )
    outcome = result["outcome"].upper() if result["outcome"] == "failed" else result["outcome"]
    return f"  {outcome:9}{text}{f' [{figures}]' if figures else ''}"


class Report:
    """Saved after every result, so that it outlives the runner."""

    def __init__(self, path: Path, machine: dict[str, Any], folders: Iterable[str]) -> None:
        self.path = path
        self.machine = machine
        self.parts: list[dict[str, Any]] = []
        self.complete = False
        self._private = (list(folders), private_words())

    def begin(self, name: str, about: str) -> None:
        self.parts.append({"name": name, "about": about, "seconds": None, "results": []})
        print(self._heading(self.parts[-1]), flush=True)
        self.save()

    def add(self, result: Result) -> None:
        # Only details quote other programs. Names and figures are the kit's own words, and numbers.
        entry = asdict(result) | {"detail": scrub(result.detail, *self._private)}
        self.parts[-1]["results"].append(entry)
        self.save()
        print(line_of(entry), flush=True)

    def end(self, seconds: float) -> None:
        self.parts[-1]["seconds"] = round(seconds, 1)

    def counts(self) -> dict[str, int]:
        found = Counter(result["outcome"] for part in self.parts for result in part["results"])
        return {outcome: found[outcome] for outcome in OUTCOMES}

    def conclusion(self) -> str:
        lines = [
            f"{part['name']}\n{line_of(result)}"
            for part in self.parts
            for result in part["results"]
            if result["outcome"] == "failed"
        ]
        if lines:
            lines.insert(0, "What failed:")
        if self.machine["simulated"]:
            lines.append("This was the simulator: no kernel computed, and no time is a GPU's.")
        if not self.complete:
            lines.append("The run did not reach its end.")
        lines.append(", ".join(f"{count} {outcome}" for outcome, count in self.counts().items()))
        return "\n".join(lines)

    def save(self) -> None:
        document = {"format": "weir-gpu-kit", "version": FORMAT_VERSION, "complete": self.complete}
        document |= {**self.counts(), "machine": self.machine, "parts": self.parts}
        lines = [", ".join(f"{key} {value}" for key, value in self.machine.items())]
        for part in self.parts:
            lines += [self._heading(part), *map(line_of, part["results"])]
        lines += ["", self.conclusion()]
        texts = {".json": json.dumps(document, indent=1), ".txt": "\n".join(lines)}
        for suffix, text in texts.items():
            partial = self.path.with_suffix(".partial")
            partial.write_text(text + "\n", encoding="utf-8")
            partial.replace(self.path.with_suffix(suffix))

    @staticmethod
    def _heading(part: dict[str, Any]) -> str:
        took = "" if part["seconds"] is None else f" ({part['seconds']} s)"
        return f"\n{part['name']}: {part['about']}{took}"
