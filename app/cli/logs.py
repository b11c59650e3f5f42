"""Structured logs: a line for each record, as text or as JSON."""

import json
import logging

from app.ledger.times import format_instant
from app.settings import Settings


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, level = format_instant(round(record.created * 1000)), record.levelname.lower()
        fields = getattr(record, "fields", {})
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            entry = {
                "time": time,
                "level": level,
                "logger": record.name,
                "message": record.getMessage(),
                **fields,
            }
            return json.dumps(entry | {"exception": trace} if trace else entry)
        message = record.getMessage().encode("unicode_escape").decode()
        line = " ".join([time, level, message, *(f"{name}={value}" for name, value in fields.items())])
        return f"{line}\n{trace}" if trace else line


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("app", "berth"):
        logging.getLogger(name).setLevel(settings.log_level.upper())
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
