"""One JSON object a line on stderr, for our own events and for those of the libraries."""

import logging
import sys

import structlog


def configure() -> None:
    stamps = [structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso")]
    rendering = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[*stamps, *rendering],  # type: ignore[list-item]
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamps, structlog.stdlib.add_logger_name],  # type: ignore[list-item]
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],  # type: ignore[list-item]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # DBOS installs a plain-text handler unless it finds one.
    logging.getLogger("dbos").addHandler(logging.NullHandler())
