"""Changes several files, all or none."""

from collections.abc import Mapping
from pathlib import Path

from dgd_admission.manifests.sources import Source, read_source


class SaveError(Exception):
    """The message names the file, the cause, and what state the others are in."""


def save_all(texts: Mapping[Source, str]) -> None:
    """Writes into the files themselves, so that their owners, modes and links stay."""
    begun: dict[Path, bytes] = {}
    try:
        for source, text in texts.items():
            now = read_source(source.name)
            if not isinstance(now, Source) or now.text not in (source.text, text):
                raise SaveError("it has changed since it was read")
            path, new = Path(source.name), source.encode(text)
            begun[path] = path.read_bytes()
            _overwrite(path, new)
    except (OSError, SaveError, UnicodeEncodeError) as error:
        cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
        stuck = ", ".join(_restore(begun))
        state = f"{stuck} could not be restored" if stuck else "no file was changed"
        raise SaveError(f"{source.name} cannot be written: {cause.lower()}; {state}") from None
    except KeyboardInterrupt:
        _restore(begun)
        raise


def _overwrite(path: Path, data: bytes) -> None:
    # Truncating last keeps the file's blocks, so the old text fits again on a full disk.
    with path.open("r+b") as stream:
        stream.write(data)
        stream.truncate()


def _restore(originals: Mapping[Path, bytes]) -> list[str]:
    """Restores files, and returns those that failed. The order is reversed, for linked files."""
    stuck = []
    for path, data in reversed(list(originals.items())):
        try:
            if path.read_bytes() != data:
                _overwrite(path, data)
        except OSError:
            stuck.append(str(path))
    return stuck
