"""All logs, Kopf's and other libraries' too, go through structlog: JSON unless on a terminal."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger


def _escape_controls(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Users' text must not steer the terminal. Values are shown by repr; this covers the message."""
    event["event"] = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(event["event"]))
    return event


def configure(level: str = "info") -> None:
    common: list[Processor] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso")]
    render: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        console = structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback)
        render = [_escape_controls, console]
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*common, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(capture=True)
    # Kopf warns that it leaves signals alone outside the main thread, which is why it runs there.
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)
    # uvloop calls it fatal when a request is cancelled just as its TLS handshake ends.
    logging.getLogger("asyncio").addFilter(lambda record: "<TCPTransport closed=True" not in record.getMessage())
    logging.getLogger("heddle").setLevel(level.upper())
    structlog.configure(
        processors=[*common, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("heddle"),
        wrapper_class=structlog.make_filtering_bound_logger(level),
        cache_logger_on_first_use=True,
    )
