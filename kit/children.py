"""Runs programs so that neither a hang nor a crash can take the kit with it."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_TAIL_CHARACTERS = 2500


class ChildError(Exception):
    """A program gave no usable answer."""


class OutOfTime(ChildError):
    pass


@dataclass
class Finished:
    status: int | None  # None if it was killed at the deadline
    output: str
    errors: str

    def objects(self) -> list[dict[str, Any]]:
        """The JSON objects that begin a line. Libraries may print other things between them."""
        found, rest = [], "\n" + self.output
        while (start := rest.find("\n{")) >= 0:
            try:
                value, end = json.JSONDecoder().raw_decode(rest, start + 1)
                found.append(value)
            except ValueError:
                end = start + 1
            rest = rest[end:]
        return found

    def error(self) -> ChildError:
        tail = self.errors.strip() or ("" if self.objects() else self.output.strip())
        if len(tail) > _TAIL_CHARACTERS:  # whole words only, or half a path would pass the scrub
            tail = "... " + "".join(tail[-_TAIL_CHARACTERS:].split(maxsplit=1)[1:])
        if self.status is None:
            return OutOfTime(f"it was stopped at its time limit\n{tail}".strip())
        how = f"signal {-self.status}" if self.status < 0 else f"status {self.status}"
        return ChildError(f"it ended with {how}\n{tail}".strip())

    def checked(self) -> "Finished":
        if self.status != 0:
            raise self.error()
        return self

    def answer(self) -> dict[str, Any]:
        """Its last object, whatever its status."""
        if objects := self.objects():
            return objects[-1]
        raise self.error()


@dataclass
class Launcher:
    folder: Path
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    deadline: float = 0  # on the monotonic clock

    def run(self, *command: str | Path, text: str = "", **variables: str) -> Finished:
        # Files, since a pipe stays open for as long as any grandchild lives.
        with contextlib.ExitStack() as stack:
            source, output, errors = (
                stack.enter_context(tempfile.TemporaryFile("w+", errors="replace", dir=self.folder))
                for _ in range(3)
            )
            source.write(text)
            source.seek(0)
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment | variables,
                stdin=source,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
            try:
                status = child.wait(max(0, self.deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                # One that is stuck inside the driver may never die.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(5)
            output.seek(0)
            errors.seek(0)
            return Finished(status, output.read(), errors.read())
