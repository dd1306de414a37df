"""One line for each log record, in one format for all roles and libraries."""

import json
import logging
import sys
import threading
import time
from functools import lru_cache
from types import TracebackType

_PACKAGES = ("ketserve_api", "ketserve_cli", "ketserve_kernels", "ketserve_store", "ketserve_worker")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}  # The last is uvicorn's.

# Its output is printable ASCII, so no text can start a line, pass for a field or drive a terminal.
_encode = json.JSONEncoder(default=str, separators=(",", ":")).encode

log = logging.getLogger(__name__)


class LineFormatter(logging.Formatter):
    def __init__(self, role: str, *, as_json: bool) -> None:
        super().__init__()
        self._role = role
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        stamp, message = f"{_second(int(record.created))}.{int(record.msecs):03}Z", record.getMessage()
        fields = {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            origin = {"role": self._role, "pid": record.process, "logger": record.name}
            return _encode({"time": stamp, "level": record.levelname, **origin, "message": message, **fields})
        pairs = "".join([f" {name}={_as_word(value)}" for name, value in fields.items()])
        return f"{stamp} {record.levelname} {self._role}[{record.process}] {_encode(message)}{pairs}"


@lru_cache(1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _as_word(value: object) -> str:
    text = str(value)
    quoted = _encode(text)
    return text if text and len(quoted) == len(text) + 2 and " " not in text and "=" not in text else quoted


def start_logging(role: str, *, as_json: bool) -> None:
    """Also takes in what Python would print by itself: warnings, and exceptions that nothing catches."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(role, as_json=as_json))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging._srcfile = None  # The documented way to spare each record a search for its caller.
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda caught: _log_uncaught(caught.exc_type, caught.exc_value, caught.exc_traceback)


def set_level(level: str) -> None:
    """Libraries stay at `warning`."""
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(level.upper())


def _log_uncaught(kind: type[BaseException], error: BaseException | None, _: TracebackType | None) -> None:
    log.critical("%s ended with %s", threading.current_thread().name, kind.__name__, exc_info=error)
