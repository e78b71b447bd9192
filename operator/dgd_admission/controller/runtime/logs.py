"""One line per record, as JSON or as text."""

import logging
import traceback
from typing import Any

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

_BUILT_IN = frozenset(RESERVED_ATTRS)


def _trace(exc_info: Any) -> str:
    """Formats the stack and type only, because an exception's text may quote a manifest."""
    return "".join([*traceback.format_tb(exc_info[2]), exc_info[0].__name__]) if exc_info[0] else ""


class _Json(JsonFormatter):
    formatException = staticmethod(_trace)  # type: ignore[assignment]  # noqa: N815


class _Text(logging.Formatter):
    formatException = staticmethod(_trace)  # type: ignore[assignment]  # noqa: N815

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        extra = (f"{name}={value}" for name, value in vars(record).items() if name not in _BUILT_IN)
        return " ".join([super().formatMessage(record), *extra]).replace("\n", "\\n")


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Text("%(asctime)s %(levelname)s %(message)s")
        if style == "text"
        else _Json(
            "%(levelname)s %(name)s %(message)s",
            rename_fields={"levelname": "level", "name": "logger", "exc_info": "stack"},
            timestamp="time",
        )
    )
    # Libraries stay at warnings, because their debug lines print whole objects.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # This logger only warns that kopf handles no signals, which is intended.
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)
    logging.getLogger("dgd_admission").setLevel(level.upper())
