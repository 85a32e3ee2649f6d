"""Paths, timing and output that all benchmarks share."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Command = Sequence[str | Path]

ROOT = Path(__file__).resolve().parents[2]
RELEASE_DIRECTORY = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
# `BENCH_BINARY` selects another build, such as that of an earlier commit.
TOOLKEEL = Path(os.environ.get("BENCH_BINARY", RELEASE_DIRECTORY / "toolkeel")).resolve()
# This example is both the load generator and the upstream server that does no work.
LOAD = RELEASE_DIRECTORY / "examples/load"
ROUND_COUNT = 7


@dataclass
class ProcessCost:
    """The time that one process took."""

    cpu_ms: float
    wall_ms: float


def build_release() -> None:
    command = ["cargo", "build", "--release", "--locked", "--bin", "toolkeel", "--examples"]
    subprocess.run(command, cwd=ROOT, check=True)


def run_toolkeel(*arguments: str) -> str:
    return subprocess.run([TOOLKEEL, *arguments], check=True, capture_output=True, text=True).stdout


def run_toolkeel_json(*arguments: str) -> Json:
    document: Json = json.loads(run_toolkeel(*arguments, "--format", "json"))
    return document


def lock_servers(servers: dict[str, Json]) -> None:
    """Replaces the configuration and the lock in the working directory."""
    Path("toolkeel.lock").unlink(missing_ok=True)
    Path(".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    run_toolkeel("lock")


def lock_stdio_server(argv: Sequence[str]) -> None:
    lock_servers({"s": {"command": argv[0], "args": argv[1:]}})


def measure_seconds(operation: Callable[[], object]) -> float:
    start = time.perf_counter()
    operation()
    return time.perf_counter() - start


def measure_process(command: Command) -> ProcessCost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall_seconds = time.perf_counter() - start

    process.returncode = os.waitstatus_to_exitcode(status)
    # Status 1 means that the command reported findings.
    if process.returncode not in (0, 1):
        raise SystemExit(f"{command} exited with status {process.returncode}")
    return ProcessCost(1000 * (usage.ru_utime + usage.ru_stime), 1000 * wall_seconds)


def measure_commands(commands: Sequence[Command], run_count: int) -> list[ProcessCost]:
    """Returns each command's median cost. The commands alternate, so noise affects them equally."""
    rounds = [[measure_process(command) for command in commands] for _ in range(run_count)]
    return [
        ProcessCost(
            cpu_ms=statistics.median(cost.cpu_ms for cost in costs),
            wall_ms=statistics.median(cost.wall_ms for cost in costs),
        )
        for costs in zip(*rounds, strict=True)
    ]


def format_ratio(value: float, baseline: float, decimals: int = 1) -> str:
    return f"{value:,.0f} / {baseline:,.0f} = {value / baseline:.{decimals}f}x"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
