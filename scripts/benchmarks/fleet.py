"""Benchmarks of the monitor, the dashboard and `usage`, with many servers or a large call log."""

import itertools
import json
import random
import sqlite3
import statistics
import subprocess
import time
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection

from .common import (
    LOAD,
    ROUND_COUNT,
    lock_servers,
    lock_stdio_server,
    measure_seconds,
    print_header,
    print_row,
    run_toolkeel,
    run_toolkeel_json,
)
from .deployment import enter_temporary_directory, start_gateway, start_upstream

LOGGED_CALL_COUNT = 10_000_000
SECONDS_PER_DAY = 86_400
PAGES = [
    "/",
    "/servers/s0",
    "/servers/s0?range=30d",
    "/consumers",
    "/deprecations",
    "/rollouts",
    "/receipts",
    "/alerts",
    "/api/servers",
    "/metrics",
]


def insert_call_log(revision: str, consumer_count: int, tool_count: int) -> int:
    """Inserts 30 days of calls directly into the store, and returns the number of `shapes` rows."""
    now = int(time.time())
    start = now - 30 * SECONDS_PER_DAY
    first_call_time = start + 600
    arguments = {
        "used": ["/query", "/state"],
        "defaulted": ["/limit"],
        "enums": {"/state": ["open"]},
    }
    dimensions = itertools.product(
        range(consumer_count), range(tool_count), [0, 1], ["ok", "error"]
    )
    shapes = [
        (random.getrandbits(63), f"agent-{consumer}", f"tool_{tool}", is_retry, outcome)
        for consumer, tool, is_retry, outcome in dimensions
    ]
    calls = (
        (
            first_call_time + (now - first_call_time) * index // LOGGED_CALL_COUNT,
            random.choice(shapes)[0],
        )
        for index in range(LOGGED_CALL_COUNT)
    )

    with closing(sqlite3.connect(".toolkeel/store.db")) as store, store:
        store.execute("INSERT INTO runs VALUES ('bench', NULL, ?1, ?2, ?2)", (start, now))
        store.executemany(
            "INSERT INTO shapes VALUES (?1, 's', ?2, NULL, 'tools/call', ?3, ?6, ?6, ?4, ?5, ?7, ?8)",
            [(*shape, revision, json.dumps(arguments), now) for shape in shapes],
        )
        store.executemany("INSERT INTO calls VALUES (?, ?, 1, 900)", calls)
        store.execute(
            "INSERT INTO days SELECT time / 86400, shape, COUNT(*), MAX(time) FROM calls GROUP BY 1, 2"
        )
    return len(shapes)


def benchmark_usage() -> None:
    tool_count = 50
    lock_stdio_server([str(LOAD), "serve", "stdio", "modern", str(tool_count)])
    # Creating a key also creates the store.
    run_toolkeel("keys", "create", "bench")
    revision = run_toolkeel_json("snapshot", "lock:s")["surface"]
    shape_count = insert_call_log(revision, consumer_count=100, tool_count=tool_count)

    run_usage = partial(run_toolkeel, "usage", "--format", "json")
    median_ms = 1000 * statistics.median(measure_seconds(run_usage) for _ in range(ROUND_COUNT))
    assert run_toolkeel_json("usage")["logs"][0]["calls"] == LOGGED_CALL_COUNT
    print(
        f"\n`usage` over {LOGGED_CALL_COUNT:,} calls of {shape_count:,} shapes: {median_ms:.0f} ms"
    )


def lock_fleet(stack: ExitStack, era: str) -> None:
    """Locks 1,000 servers, all of which are served by one process."""
    port = start_upstream(stack, era, 30).port
    lock_servers(
        {f"s{index}": {"url": f"http://127.0.0.1:{port}/{index}"} for index in range(1_000)}
    )


def benchmark_monitor() -> None:
    warmup_seconds = 40
    sample_seconds = 90
    print_header("1,000 servers of 30 tools", "Share of a core", "Resident MB", "Peak MB")
    for era in ["modern", "legacy"]:
        with ExitStack() as stack:
            enter_temporary_directory(stack)
            lock_fleet(stack, era)
            gateway = start_gateway(stack)

            time.sleep(warmup_seconds)
            initial_cpu = gateway.read_cpu_micros()
            time.sleep(sample_seconds)
            cpu_share = (gateway.read_cpu_micros() - initial_cpu) / (sample_seconds * 1e6)

            for server in run_toolkeel_json("status")["servers"]:
                assert server["state"] == "ok" and server["last_day"]["checks"] >= 4
            resident = gateway.read_megabytes("VmRSS")
            peak = gateway.read_megabytes("VmHWM")
            print_row(era, f"{cpu_share:.1%}", f"{resident:.0f}", f"{peak:.0f}")


def fetch_page(connection: HTTPConnection, path: str) -> None:
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.read() and response.status == 200


def benchmark_pages() -> None:
    """The store's own code writes a month of calls. Half of them go to the server `s0`."""
    print_header("Page", "Median ms", "Slowest ms")
    with ExitStack() as stack:
        lock_fleet(stack, "modern")
        revision = run_toolkeel_json("snapshot", "lock:s0")["surface"]
        subprocess.run([LOAD, "log", str(LOGGED_CALL_COUNT), revision], check=True)
        run_toolkeel("deprecate", "s0/tool_4", "--use", "tool_5", "--until", "2099-01-01", "--yes")
        connection = HTTPConnection("127.0.0.1", start_gateway(stack, "--no-auth").port)
        # The monitor needs one interval to poll every server.
        time.sleep(35)

        for path in PAGES:
            connection.close()
            fetch = partial(fetch_page, connection, path)
            durations_ms = [1000 * measure_seconds(fetch) for _ in range(ROUND_COUNT)]
            print_row(
                f"`{path}`", f"{statistics.median(durations_ms):.0f}", f"{max(durations_ms):.0f}"
            )
