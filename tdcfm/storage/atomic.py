"""Writing that leaves the old file or the new one, whatever happens part of the way."""

import os
import secrets
from pathlib import Path

UNFINISHED = ".partial"


def write_atomically(path: str | os.PathLike[str], data: bytes, overwrite: bool = True) -> None:
    """Put `data` at `path` in one step, making its folder if need be.

    A kill, a power cut or a full disk leaves an earlier file at `path` as it was.
    """
    target = Path(path).resolve()
    if not overwrite and target.exists():
        # Under torchrun every process may save the one solution under one name.
        if target.is_file() and target.stat().st_size == len(data) and target.read_bytes() == data:
            return
        refuse_existing(path)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}{UNFINISHED}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def refuse_existing(path: str | os.PathLike[str]) -> None:
    """Raise `FileExistsError` if something is at `path`."""
    if Path(path).exists():
        raise FileExistsError(f"{path} exists: choose another name, or pass overwrite=True")
