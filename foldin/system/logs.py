"""Structured logs on stderr: one JSON object a line, or readable text on a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor

from foldin.settings import Settings


def configure_logging(settings: Settings) -> None:
    """Give foldin's logs and those of libraries one format. Libraries log only warnings and errors."""
    stamps: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.CallsiteParameterAdder([structlog.processors.CallsiteParameter.PROCESS]),
    ]
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    # The standard library's handler drops a line that it cannot write, so a full disk crashes nothing.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamps,
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,  # without local variables, which may hold a key
                renderer,
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger = logging.getLogger("foldin")
    logger.setLevel(settings.log_level.upper())
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logger,
        wrapper_class=structlog.make_filtering_bound_logger(logger.level),
    )
