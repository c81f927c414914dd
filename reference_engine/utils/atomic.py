"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary sibling of `path`, and move it there if the block succeeds.

    As with a plain write, a link is followed and an earlier file's permissions stay.
    """
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is a folder or a device, not a file")
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}{path.suffix}")
    mode = target.stat().st_mode if target.exists() else None
    try:
        temporary.touch(0o666 if mode is None else 0o600, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        mode = mode or temporary.stat().st_mode  # the umask's, which some writers replace with 0600
        yield temporary
        temporary.chmod(mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
