"""`make bench`, or `make bench ARGS="small nightly"`. Exits 1 if a goal is missed."""

import gc
import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from opik_gate.deployments.local_server import local_server

from benchmarks import commands, noise, run, verify
from benchmarks.costly_opik import CostlyOpik
from benchmarks.noisy_judge import noisy_judge
from benchmarks.timing import Scoreboard
from opik_gate.sandbox.environment import isolate
from opik_gate.sandbox.slack import WEBHOOK_PATH

CASES = [verify.small, verify.large, verify.shapes, verify.huge]
CASES += [commands.usage, commands.capture, commands.history, commands.status]
CASES += [run.run, run.fleet, commands.nightly]
CASES += [noisy_judge, noise.confirming, noise.latency]

gc.disable()  # the stand-in holds millions of records, and a collection would stall its replies
board = Scoreboard()
with TemporaryDirectory() as folder, chdir(folder), CostlyOpik() as sandbox:
    isolate(sandbox.url, Path(folder))
    with local_server(0, Path(folder)) as prefect:
        prefect.wait()
        os.environ.update(
            PREFECT_API_URL=prefect.api_url, SLACK_WEBHOOK_URL=sandbox.url + WEBHOOK_PATH
        )
        print("| Case | Measured | Goal | |\n| --- | --- | --- | --- |")
        for case in CASES:
            if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
                case(sandbox, board)
                gc.collect()
sys.exit(bool(board.missed))
