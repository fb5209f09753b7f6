"""Timing whole processes, and reporting them against their goals."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import yaml

HERE = Path(__file__).parent
GATE = [str(Path(sys.executable).with_name("opik-gate"))]
# A child inherits its parent's peak memory, so a small process in between measures it.
_PEAK_MEMORY = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], stderr=subprocess.DEVNULL); "
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, "
    "file=sys.stderr)"
)


@dataclass
class Timing:
    seconds: float
    megabytes: float
    output: str

    @property
    def result(self) -> dict[str, Any]:
        return json.loads(self.output)


def once(command: list[str]) -> Timing:
    run = subprocess.run([sys.executable, "-c", _PEAK_MEMORY, *command], capture_output=True)
    seconds, peak = map(float, run.stderr.split())
    return Timing(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), run.stdout.decode())


def in_turn(*commands: list[str] | Callable[[], list[str]], rounds: int = 3) -> list[Timing]:
    """Medians, after one untimed round that lets the stand-in prepare its replies."""
    runs = [[once(c() if callable(c) else c) for c in commands] for _ in range(rounds + 1)][1:]
    return [
        Timing(median(t.seconds for t in same), median(t.megabytes for t in same), same[-1].output)
        for same in zip(*runs, strict=True)
    ]


def set_policy(**keys: object) -> None:
    Path("opik-release-policy.yaml").write_text(yaml.safe_dump({"judge_validated": True} | keys))


@dataclass
class Scoreboard:
    missed: list[str] = field(default_factory=list)

    def add(self, case: str, measured: str, goal: str, met: bool) -> None:
        print(f"| {case} | {measured} | {goal} | {'met' if met else 'MISSED'} |", flush=True)
        if not met:
            self.missed.append(case)


def pause_for_prefect() -> None:
    """It records task runs after the fact, and that work must not be billed to the next case."""
    time.sleep(3)


def start_afresh() -> None:
    """Or the nightly would announce the last case's suites as deleted."""
    variables = f"{os.environ['PREFECT_API_URL']}/variables"
    while found := httpx.post(f"{variables}/filter").json():
        for variable in found:
            httpx.delete(f"{variables}/{variable['id']}").raise_for_status()
