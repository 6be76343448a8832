"""Starting processes that never outlive the one that started them."""

import os
import signal
import subprocess
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

_GRACE_SECONDS = 15
_POLL_SECONDS = 0.2
_WATCH = f"""
read -r line
kill -INT -$0
for second in {" ".join("x" * _GRACE_SECONDS)}; do kill -0 -$0 || exit; sleep 1; done
kill -KILL -$0
"""
"""This shell script ends the process group `$0` once its own input closes."""


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the environment in which `python` is this interpreter."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return {**os.environ, "PATH": path, **(extra or {})}


def stop_as_by_ctrl_c(*signals: signal.Signals) -> None:
    """Let these signals, and SIGINT even where it was ignored, raise KeyboardInterrupt."""
    for each in (signal.SIGINT, *signals):
        signal.signal(each, signal.default_int_handler)


@contextmanager
def process_group(command: list[str], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """Start a command, and end it with all its children when the block ends, however it ends.

    A watcher holds a pipe from this process, and so acts even if this process is killed.
    """
    process = subprocess.Popen(command, start_new_session=True, text=True, **options)
    silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    watch = ["/bin/sh", "-c", _WATCH, str(process.pid)]
    with subprocess.Popen(
        watch, stdin=subprocess.PIPE, start_new_session=True, **silent
    ) as watcher:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGINT)
                process.wait(_GRACE_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            watcher.kill()


def follow_parent(parent: int) -> None:
    """End this process at once when `parent` is gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    if not any(thread.name == "follow-parent" for thread in threading.enumerate()):
        threading.Thread(target=watch, name="follow-parent", daemon=True).start()
