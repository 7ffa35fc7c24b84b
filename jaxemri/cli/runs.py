"""One run of a long command: its inputs, its checkpoints and its output files."""

import contextlib
import hashlib
import json
import platform
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from .._io.checkpoints import Checkpoints
from .._io.files import move_durably, require_file_path, write_json
from .._io.fingerprint import compute_fingerprint
from .._jax.devices import is_first_process, is_same_in_every_process, run_in_first_process
from ..errors import InputError
from ..version import __version__
from .terminal import back_up_outputs

_LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "diffrax", "numpyro")


class Run(NamedTuple):
    """The state that a command needs during its run.

    Attributes:
        checkpoints: of this run only.
        record: `seed`, `inputs`, the `sha256` of each file among them, and `versions`, as JSON.
        staging: the directory to write the results in. They move to the output directory when all
            are complete.
    """

    checkpoints: Checkpoints
    record: dict[str, Any]
    staging_directory: Path


@contextlib.contextmanager
def start_run(
    output_directory: Path,
    command: str,
    *,
    inputs: Mapping[str, Any],
    seed: int | None,
    outputs: Iterable[str],
) -> Iterator[Run]:
    """Start a run in `output_directory`, or resume it if it was interrupted there.

    Args:
        inputs: everything but the seed that the result depends on: JSON's types, and a `Path` for
            each file, which counts by its name and content.
        outputs: the names of the files that the command may write. Existing ones are renamed only
            when the new ones are complete.
    """
    outputs = list(outputs)
    record = make_record(inputs, seed)
    fingerprint = compute_fingerprint(record, outputs)
    if not is_same_in_every_process(fingerprint.encode()):
        raise InputError("the processes of this job differ in their inputs, seed or versions")
    attempt = _RunAttempt(output_directory, outputs, command, fingerprint)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(attempt.clean_up)
        staging_directory = attempt.staging_directory
        if not is_first_process():  # its results duplicate those of process 0
            staging_directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        run_in_first_process(lambda: attempt.create_directories(record))
        try:
            yield Run(Checkpoints(attempt.step_directory), record, staging_directory)
        except FileNotFoundError:
            attempt.require_latest()
            raise
        run_in_first_process(attempt.publish_outputs)


def make_record(inputs: Mapping[str, Any], seed: int | None) -> dict[str, Any]:
    """Return a result's provenance: `seed`, `inputs` with files by name, `sha256`, `versions`."""
    digests: dict[str, str] = {}

    def register_file(path: Path) -> str:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        # Two different files with the same name are distinguished by their paths.
        name = path.name if digests.get(path.name, digest) == digest else str(path)
        digests[name] = digest
        return name

    versions = {"jaxemri": __version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _LIBRARIES}
    inputs = json.loads(json.dumps(inputs, default=register_file))
    return {"seed": seed, "inputs": inputs, "sha256": digests, "versions": versions}


class _RunAttempt:
    """One start of a run. If the same run starts again meanwhile, the later attempt replaces it."""

    def __init__(
        self, output_directory: Path, outputs: list[str], command: str, fingerprint: str
    ) -> None:
        self.output_directory, self.outputs = output_directory, outputs
        self.prefix = f"checkpoints-{command}-"
        self.run_directory = output_directory / (self.prefix + fingerprint)
        self.step_directory = self.run_directory / "steps"
        # Unlike a lock, a marker works on any file system, and a killed process blocks no other.
        self.marker = self.run_directory / f"attempt-{uuid.uuid4().hex}"
        self.staging_directory = self.marker.with_suffix(".results")

    def create_directories(self, record: dict[str, Any]) -> None:
        if self.output_directory.exists() and not self.output_directory.is_dir():
            raise InputError(f"{self.output_directory} is a file, but the output is a directory")
        for name in self.outputs:
            require_file_path(self.output_directory / name)
        if self.step_directory.exists():
            print(f"Resuming from {self.run_directory}.", flush=True)
        else:
            for other in self.output_directory.glob(f"{self.prefix}*/steps"):
                print(f"Not resuming {other.parent}: its inputs, seed or versions differ.")
        for earlier in sorted(self.run_directory.glob("attempt-*")):
            _remove_directory(earlier)
        self.marker.mkdir(parents=True)
        self.staging_directory.mkdir()
        write_json(self.run_directory / "run.json", record)

    def require_latest(self) -> None:
        if is_first_process() and not self.marker.exists():
            raise InputError(
                f"the same run was started again in {self.output_directory}, and has taken over"
            )

    def publish_outputs(self) -> None:
        self.require_latest()
        written = sorted(self.staging_directory.iterdir())
        names = dict.fromkeys([*self.outputs, *(path.name for path in written)])
        back_up_outputs(self.output_directory, names)
        for path in written:
            move_durably(path, self.output_directory / path.name)
        _remove_directory(self.run_directory)

    def clean_up(self) -> None:
        """Remove everything except the finished steps."""
        if self.marker.exists() and not any(self.step_directory.rglob("*.npz")):
            _remove_directory(self.run_directory)
        _remove_directory(self.staging_directory)


def _remove_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
