"""Benchmarks of receipts, shadowing and `replay`."""

import json
import os
import signal
import sqlite3
import statistics
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

from .common import (
    LOAD,
    ROOT,
    ROUND_COUNT,
    format_ratio,
    lock_stdio_server,
    measure_seconds,
    print_header,
    print_row,
    run_toolkeel,
    run_toolkeel_json,
)
from .deployment import Deployment, build_request, measure_rounds, start_upstream

FLUSH_COUNT = 500
RECEIPT_COUNT = 6_400
SHADOWED_CALL_COUNT = 1_000
REPLAY_CASE_COUNT = 3_000


def write_and_flush() -> None:
    with Path("flushed").open("wb", buffering=0) as file:
        for _ in range(FLUSH_COUNT):
            file.write(bytes(500))
            os.fsync(file.fileno())


def benchmark_receipts() -> None:
    with ExitStack() as stack:
        deployment = Deployment(stack)
        # The load generator replaces this placeholder with a unique key for each call.
        deployment.headers["Idempotency-Key"] = "#" * 16

        def send_calls() -> None:
            deployment.measure_calls(deployment.gateway, "small", 32, RECEIPT_COUNT)

        receipt_rates = []
        flush_rates = []
        for _ in range(ROUND_COUNT):
            receipt_rates.append(RECEIPT_COUNT / measure_seconds(send_calls))
            flush_rates.append(FLUSH_COUNT / measure_seconds(write_and_flush))

        with closing(sqlite3.connect(".toolkeel/store.db")) as store:
            [count] = store.execute("SELECT COUNT(*) FROM receipts WHERE state = 'done'").fetchone()
        assert count == RECEIPT_COUNT * ROUND_COUNT

    print(
        f"\nDurable receipts a second, 32 in flight: {statistics.median(receipt_rates):,.0f}, "
        f"on a disk that sustains {statistics.median(flush_rates):,.0f} flushes"
    )


def compare_shadowed_calls(case: str, deployments: list[Deployment], delay_ms: int) -> None:
    plain, shadowed = measure_rounds(
        lambda: [
            deployment.measure_calls(deployment.gateway, "small", 1, SHADOWED_CALL_COUNT, delay_ms)
            for deployment in deployments
        ]
    )
    print_row(
        case,
        format_ratio(shadowed.median, plain.median, 2),
        format_ratio(shadowed.p99, plain.p99, 2),
    )


def benchmark_shadowing() -> None:
    print_header("Shadowed / plain", "Median, µs", "p99, µs")
    with ExitStack() as stack:
        # The second deployment is the working directory, so only it gets the rollout.
        deployments = [Deployment(stack), Deployment(stack)]
        candidate = start_upstream(stack, "modern", 4)
        stack.callback(candidate.process.send_signal, signal.SIGCONT)
        Path("toolkeel.toml").write_text("servers.s.tools.small.effects = 'read'")
        run_toolkeel("approve", "s", "--yes")
        run_toolkeel(
            "rollout", "start", "s", "--candidate", f"http://127.0.0.1:{candidate.port}/mcp"
        )
        time.sleep(3)

        compare_shadowed_calls("A call every 2 ms", deployments, delay_ms=2)
        compare_shadowed_calls("Calls back to back", deployments, delay_ms=0)
        candidate.process.send_signal(signal.SIGSTOP)
        compare_shadowed_calls("The same, with a frozen candidate", deployments, delay_ms=0)

        [rollout] = run_toolkeel_json("rollout", "status")["rollouts"]
        sample_gate = rollout["gates"][1]
        assert int(sample_gate["candidate"]) > SHADOWED_CALL_COUNT * ROUND_COUNT


def compare_replay(server_description: str, server: list[str], tool: str) -> None:
    """A case makes three calls. The direct calls go to two servers in the same order."""
    Path("toolkeel.toml").write_text(f"servers.s.tools.{tool}.effects = 'read'")
    lock_stdio_server(server)
    request = build_request("modern", tool)
    case = {"tool": tool, "arguments": json.loads(request)["params"]["arguments"]}
    Path("cases.json").write_text(json.dumps({"cases": [case] * REPLAY_CASE_COUNT}))

    def call_directly() -> None:
        subprocess.check_output([LOAD, "two-servers", str(3 * REPLAY_CASE_COUNT), request, *server])

    def run_replay() -> None:
        run_toolkeel("replay", "s", "--candidate", "s", "--cases", "cases.json")

    direct_ms = []
    replay_ms = []
    for _ in range(ROUND_COUNT):
        direct_ms.append(1000 * measure_seconds(call_directly))
        replay_ms.append(1000 * measure_seconds(run_replay))
    ratio = format_ratio(statistics.median(replay_ms), statistics.median(direct_ms), 2)
    print_row(f"{REPLAY_CASE_COUNT:,} cases, on {server_description}", ratio)


def benchmark_replay() -> None:
    subprocess.run([ROOT / "scripts/install"], check=True)
    billing = ["node", str(ROOT / "tests/fixtures/node/billing.ts"), "billing.db", "stdio"]
    print_header("`replay` / its calls made directly", "Wall ms")
    compare_replay("the TypeScript SDK and SQLite", billing, "revenue")
    compare_replay(
        "a server that does no work", [str(LOAD), "serve", "stdio", "modern", "4"], "small"
    )
