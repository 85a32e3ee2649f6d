"""Benchmarks of `wrap generate` and `wrap serve`."""

import json
import os
import statistics
import subprocess
from pathlib import Path

from .common import (
    ROOT,
    TOOLKEEL,
    Command,
    measure_commands,
    measure_seconds,
    print_header,
    print_row,
    run_toolkeel,
)

PORTAGE = ROOT / ".cache/tools/bin/portage"
GENERATE: Command = [TOOLKEEL, "wrap", "generate"]


def benchmark_generation() -> None:
    print_header("Wrappers", "Wall ms")
    node_help = subprocess.check_output(["node", "--help"], text=True)
    large_help = "".join(node_help.replace("--", f"--copy{index}-") for index in range(10))
    for help_text in [node_help, large_help]:
        size_kb = Path("help.txt").write_bytes(help_text.encode()) // 1000
        [cost] = measure_commands([[*GENERATE, "--help-file", "help.txt", "--", "node"]], 30)
        print_row(f"`wrap generate` on {size_kb} KB of saved help", f"{cost.wall_ms:.1f}")

    cost, peer = measure_commands([[*GENERATE, "--", "ls"], [PORTAGE, "generate", "ls"]], 5)
    print_row(
        "`wrap generate -- ls`", f"{cost.wall_ms:.0f}, and {peer.wall_ms:.0f} for `portage-mcp`"
    )

    # The peer does not read subcommands, so its time for git is not comparable.
    [cost] = measure_commands([[*GENERATE, "--", "git"]], 5)
    print_row("`wrap generate -- git`", f"{cost.wall_ms:.0f}")


def benchmark_call_overhead() -> None:
    run_toolkeel("wrap", "generate", "--output", "ls.json", "--", "ls")
    params = {"name": "ls", "arguments": {"all": True, "file": ["/usr"]}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    command: Command = [TOOLKEEL, "wrap", "serve", "ls.json"]

    def run_directly() -> None:
        subprocess.run(["ls", "--all", "/usr"], capture_output=True, check=True)

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def call_wrapper() -> None:
            assert server.stdin and server.stdout
            os.write(server.stdin.fileno(), f"{request}\n".encode())
            assert b'"exit_code":0' in server.stdout.readline()

        direct_ms = []
        wrapped_ms = []
        for _ in range(1_000):
            direct_ms.append(1000 * measure_seconds(run_directly))
            wrapped_ms.append(1000 * measure_seconds(call_wrapper))

    print_row("`ls`, run directly", f"{statistics.median(direct_ms):.2f}")
    print_row("`ls`, called through `wrap serve`", f"{statistics.median(wrapped_ms):.2f}")
