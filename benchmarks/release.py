"""This code's times beside an earlier release's, each pair back to back.

FARZI_TEST_DATA=FOLDER python -m benchmarks.release [LOG ...] [evaluate] [pipeline]
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.logs import LOGS, measured
from benchmarks.machine import RESULTS
from benchmarks.speed import workspace
from farzi.runtime.files import write_json

RELEASE = "d53e567"
_SMALL = LOGS["ml-100k"]


def measure(work: str, source: Path, options: list[str]) -> dict[str, Any]:
    """Time one piece of work by the code in `source`, after a run that compiles any C."""
    with tempfile.TemporaryDirectory() as folder:
        variables, out = {"PYTHONPATH": str(source), "XDG_CACHE_HOME": folder}, f"{folder}/summary"

        def distill(*words: str) -> dict[str, Any]:
            given = [*words, *options, "--no-cache", f"--out={out}.safetensors"]
            return measured("-m", "farzi", "distill", *given, **variables)

        distill(*_SMALL.words, "--size=10x10", "--method=soft-label", "--teacher-steps=100")
        if work == "pipeline":
            with workspace(_SMALL.paths[0], **variables):
                return measured("-m", "dvc", "repro", **variables)
        if work != "evaluate":
            return distill(*LOGS[work].words)
        distill(*_SMALL.words)
        words = "evaluate", f"{out}.safetensors", f"--data={_SMALL.paths[0]}"
        return measured("-m", "farzi", *words, **variables)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.run(["git", "archive", RELEASE], capture_output=True, check=True)
        subprocess.run(["tar", "x", "-C", old], input=archive.stdout, check=True)
        for each in sys.argv[1:] or [*LOGS, "evaluate", "pipeline"]:
            record = {RELEASE: measure(each, Path(old) / "src", [])}
            record["now"] = measure(each, Path(__file__).parents[1] / "src", ["--split=last-event"])
            write_json(RESULTS / "release" / f"{each}.json", record)
