"""The `opik-gate` program."""

import gc
import io
import logging
import os
import sys

from typer import Typer

from opik_gate.cli import capture, gate, orchestration, run, triage, tuning
from opik_gate.cli.output import or_blocked

app = Typer(
    help="A release gate for LLM applications traced in Opik.",
    epilog="Exit codes: 0 ship or done, 1 hold, 2 wrong usage, 3 needs_review, "
    "4 insufficient_evidence, 5 blocked.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    run.run,
    gate.verify,
    capture.capture,
    orchestration.nightly,
    triage.status,
    triage.waive,
    triage.accept,
    orchestration.doctor,
    orchestration.serve,
    orchestration.prefect_yaml,
    gate.init,
    tuning.history,
    tuning.check_judge,
    orchestration.demo,
):
    app.command()(command)


class _Progress(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from opik_gate.reports.outline import printable

        return printable(record.getMessage())


def main() -> None:
    # Importing opik makes a million long-lived objects, which the default would keep rescanning.
    gc.set_threshold(1_000_000, 50, 100)
    os.environ.setdefault("OPIK_CONSOLE_LOGGING_LEVEL", "ERROR")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    progress, handler = logging.getLogger("opik_gate"), logging.StreamHandler()
    handler.setFormatter(_Progress())
    progress.addHandler(handler)
    progress.setLevel(logging.INFO)
    progress.propagate = False
    try:
        with or_blocked():
            app(prog_name="opik-gate")
    finally:
        gc.freeze()  # or exiting would scan them all once more
