"""Runs the HDF5 worker as far from the caller as the host allows.

The ways are a fresh Python, a fork, and this process. A child reports that it is ready before it
opens any file. Until then a failure is the host's, and the next way is tried.
"""

import io
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from kerasbridge.errors import ConversionError

# What a child writes around its answer. Its Python's start-up hooks may print before that.
READY, DONE = b"\0kerasbridge is ready\0", b"\0kerasbridge is done\0"
_INTERPRETER = re.compile(r"python[\d.]*[dtw]?(\.exe)?", re.IGNORECASE)
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")

Request = dict[str, Any]
forks_first = ContextVar("forks_first", default=False)  # for a caller whose arrays are not mapped


class _Child(NamedTuple):
    output: bytes = b""
    status: int = 0  # always 0 in a host that ignores SIGCHLD or collects its children itself


def ask(request: Request, label: str, fork: bool) -> memoryview | None:
    """The worker's answer, or None if the files crashed or stalled it."""
    for output, status in _children(request, fork):
        if (start := output.find(READY)) < 0:
            continue
        if output.endswith(DONE):
            return memoryview(output)[start + len(READY) : -len(DONE)]
        if cause := _interruption(status, request["seconds"]):
            raise ConversionError(f"The process that reads {label} {cause}.\nTry again.")
        return None
    answer = io.BytesIO()
    _worker().answer(request, answer)
    return answer.getbuffer()


def _children(request: Request, fork: bool) -> Iterator[_Child]:
    if forks_first.get():
        _worker()
        yield _forked(request)
    if not fork:
        for python in _interpreters():
            yield _spawned(python, request)
        _worker()  # in a fork, the import could wait forever for another thread's
    yield _forked(request)


def _interruption(status: int, seconds: int) -> str | None:
    """How the child ended, if that says nothing about the file."""
    name = next((number.name for number in signal.Signals if number == -status), None)
    if name == "SIGALRM":
        return f"did not finish in {seconds} s: the disk or the machine may be overloaded"
    if name in _SENT_FROM_OUTSIDE:
        return f"was stopped from outside by {name}, as when memory runs out"
    return None


def _interpreters() -> list[str]:
    """In an embedding host, `sys.executable` is the host itself, and must never be started."""
    if getattr(sys, "frozen", False) or "__compiled__" in globals():  # PyInstaller, Nuitka, ...
        return []
    name = "python.exe" if os.name == "nt" else "bin/python{}.{}".format(*sys.version_info)
    installed = [os.path.join(home, name) for home in (sys.exec_prefix, sys.base_exec_prefix)]
    return [
        path
        for path in dict.fromkeys([sys.executable or "", *installed])
        if os.path.isabs(path) and _INTERPRETER.fullmatch(os.path.basename(path))
    ]


def _spawned(python: str, request: Request) -> _Child:
    import subprocess

    search_path = os.pathsep.join(_trusted_folders([file["path"] for file in request["files"]]))
    try:
        child = subprocess.run(
            [python, "-P", "-m", f"{__package__}.hdf5_worker"],
            input=json.dumps(request).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=request["seconds"],
            env={**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            check=False,
        )
    except subprocess.TimeoutExpired as late:
        # On Windows, this is the only limit that a stalled child meets.
        return _Child(late.stdout or b"", -getattr(signal, "SIGALRM", 0))
    except Exception:  # a sandbox or an audit hook may refuse with any error
        return _Child()
    return _Child(child.stdout, child.returncode)


def _trusted_folders(files: list[str]) -> list[str]:
    """`sys.path` without the working folder and the model's, which could hold hostile modules."""
    home = str(Path(__file__).resolve().parents[3])
    untrusted = {os.path.realpath(path) for path in (".", *map(os.path.dirname, files))} - {home}
    folders = [os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)]
    return [folder for folder in folders if folder not in untrusted] + [home]


def _forked(request: Request) -> _Child:
    from reference_engine.utils.forks import delaying_forks  # the worker need not import the engine

    with delaying_forks:  # another thread's child would hold the pipe open
        reading, writing = os.pipe()
        try:
            if (pid := os.fork()) == 0:
                _serve_and_exit(request, reading, writing)
        except Exception:  # as for a new Python; and not every system can fork
            os.close(reading)
            return _Child()
        finally:
            os.close(writing)
    status = 0
    try:
        with open(reading, "rb") as pipe:
            output = pipe.read()
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        with suppress(ChildProcessError):
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return _Child(output, status)


def _serve_and_exit(request: Request, reading: int, writing: int) -> NoReturn:
    try:
        import faulthandler
        import gc

        gc.freeze()  # the host's garbage may own files and connections
        faulthandler.disable()  # a crash here is the parent's to report
        os.close(reading)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with open(writing, "wb") as pipe:
            _worker().serve(request, pipe)
    finally:
        os._exit(0)


def _worker() -> ModuleType:
    try:
        from kerasbridge.reader.containers import hdf5_worker
    except (ImportError, ValueError) as error:  # the latter if it was built for another NumPy
        raise ConversionError(
            f"Reading HDF5 needs h5py, which does not load: {error}.\nInstall h5py again."
        ) from error
    return hdf5_worker
