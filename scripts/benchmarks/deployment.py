"""Starts an upstream server with nginx and `toolkeel serve` in front of it, and generates load."""

import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from .common import (
    LOAD,
    ROOT,
    ROUND_COUNT,
    TOOLKEEL,
    Command,
    Json,
    lock_servers,
    run_toolkeel,
    run_toolkeel_json,
)

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off; keepalive_requests 100000000;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  proxy_http_version 1.1; proxy_set_header Connection ""; proxy_max_temp_file_size 0;
  upstream mcp {{ server 127.0.0.1:{upstream_port}; keepalive 64; keepalive_requests 100000000; }}
  server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://mcp; }} }}
}}
"""


@dataclass
class Server:
    """A process that listens on a loopback port."""

    port: int
    process: subprocess.Popen[str]

    def read_cpu_micros(self) -> float:
        """Returns the user and system time of all threads."""
        stat = Path(f"/proc/{self.process.pid}/stat").read_text()
        user_ticks, system_ticks = stat.rsplit(")")[1].split()[11:13]
        return (int(user_ticks) + int(system_ticks)) * 1e6 / os.sysconf("SC_CLK_TCK")

    def read_megabytes(self, field: str) -> float:
        """Returns a field of /proc/PID/status: `VmRSS` is resident memory, and `VmHWM` its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1000


@dataclass
class CallCost:
    """The latency of a call and the CPU time that the server spends on it, in microseconds."""

    median: float
    p99: float
    cpu: float = 0.0

    def __sub__(self, other: "CallCost") -> "CallCost":
        return CallCost(self.median - other.median, self.p99 - other.p99, self.cpu - other.cpu)


def measure_rounds(measure_round: Callable[[], Sequence[CallCost]]) -> list[CallCost]:
    """Returns the median of each measurement. They alternate, so noise affects them equally."""
    rounds = [measure_round() for _ in range(ROUND_COUNT)]
    return [
        CallCost(
            median=statistics.median(cost.median for cost in costs),
            p99=statistics.median(cost.p99 for cost in costs),
            cpu=statistics.median(cost.cpu for cost in costs),
        )
        for costs in zip(*rounds, strict=True)
    ]


def start_process(stack: ExitStack, command: Command) -> subprocess.Popen[str]:
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def start_server(stack: ExitStack, command: Command) -> Server:
    """Starts a process whose first line of output ends with its port."""
    process = start_process(stack, command)
    assert process.stdout
    return Server(int(process.stdout.readline().rsplit(":")[-1]), process)


def start_upstream(stack: ExitStack, era: str, tool_count: int) -> Server:
    return start_server(stack, [LOAD, "serve", "http", era, str(tool_count)])


def start_gateway(stack: ExitStack, *flags: str) -> Server:
    return start_server(stack, [TOOLKEEL, "serve", "--listen", "127.0.0.1:0", *flags])


def find_nginx() -> Path:
    """Returns the nginx on PATH, or else unpacks Debian's package into the checkout."""
    directory = ROOT / ".cache/nginx"
    program = Path(shutil.which("nginx") or directory / "usr/sbin/nginx")
    if not program.exists():
        directory.mkdir(parents=True, exist_ok=True)
        command = "apt-get download nginx && dpkg -x nginx_*.deb ."
        subprocess.run(command, shell=True, cwd=directory, check=True)
    return program


def start_nginx(stack: ExitStack, upstream: Server) -> Server:
    # nginx cannot listen on port 0, so a temporary socket selects the port.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    Path("nginx.conf").write_text(NGINX_CONFIG.format(upstream_port=upstream.port, port=port))
    command: Command = [find_nginx(), "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"]
    return Server(port, start_process(stack, command))


def enter_temporary_directory(stack: ExitStack) -> None:
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    stack.enter_context(contextlib.chdir(directory))


def add_older_revision(old_names: dict[str, str]) -> None:
    """Adds a revision with an adapter. `old_names` maps each of the server's names to its old one."""
    catalog = run_toolkeel("snapshot", "s")
    for new_name, old_name in old_names.items():
        catalog = catalog.replace(f'"{new_name}"', f'"{old_name}"')
    Path("older.json").write_text(catalog)
    run_toolkeel("approve", "s", "--from", "older.json", "--yes")
    report = run_toolkeel_json("adapt", "s", "--yes")
    assert report["bridged"] and not report["unbridged"]


def build_request(era: str, tool: str | None, argument: str = "query") -> str:
    """Returns a `tools/call` request, or a `tools/list` request if `tool` is None."""
    params: Json = {}
    if tool:
        params = {"name": tool, "arguments": {argument: "printer", "state": "open"}}
    if era == "modern":
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    method = "tools/call" if tool else "tools/list"
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return json.dumps(body, separators=(",", ":"))


class Deployment:
    """One upstream server behind both proxies. Its project becomes the working directory."""

    def __init__(
        self,
        stack: ExitStack,
        era: str = "modern",
        tool_count: int = 4,
        old_names: dict[str, str] | None = None,
    ) -> None:
        self.era = era
        self.argument = (old_names or {}).get("query", "query")
        enter_temporary_directory(stack)

        self.upstream = start_upstream(stack, era, tool_count)
        lock_servers({"s": {"url": f"http://127.0.0.1:{self.upstream.port}/mcp"}})
        if old_names:
            add_older_revision(old_names)
        api_key = run_toolkeel_json("keys", "create", "bench")["key"]
        self.gateway = start_gateway(stack)
        self.nginx = start_nginx(stack, self.upstream)

        self.headers = {
            "Authorization": f"Bearer {api_key}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": "2026-07-28" if era == "modern" else "2025-11-25",
        }
        if era == "legacy":
            self.headers["Mcp-Session-Id"] = self.open_session()
        # nginx prints nothing when it is ready.
        time.sleep(0.3)

    def open_session(self) -> str:
        connection = HTTPConnection("127.0.0.1", self.gateway.port)
        body = '{"jsonrpc":"2.0","id":0,"method":"initialize"}'
        connection.request("POST", "/mcp/s", body, self.headers)
        return connection.getresponse().headers["Mcp-Session-Id"]

    def measure_calls(
        self, server: Server, tool: str | None, concurrency: int, call_count: int, delay_ms: int = 0
    ) -> CallCost:
        body = build_request(self.era, tool, self.argument)
        headers = {"Host": "127.0.0.1", **self.headers, "Content-Length": len(body)}
        if self.era == "modern":
            headers |= {"Mcp-Method": json.loads(body)["method"], "Mcp-Name": tool or "none"}
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        request = f"POST /mcp/s HTTP/1.1\r\n{header_lines}\r\n{body}"
        arguments = map(str, [server.port, concurrency, call_count, request, delay_ms])

        initial_cpu = server.read_cpu_micros()
        median, p99 = subprocess.check_output([LOAD, "http", *arguments]).split()
        cpu = (server.read_cpu_micros() - initial_cpu) / call_count
        return CallCost(float(median), float(p99), cpu)

    def measure_added_latency(
        self, proxies: Sequence[Server], tool: str | None, call_count: int
    ) -> list[CallCost]:
        """Returns what each proxy adds to a direct call, with one call in flight."""
        direct = self.measure_calls(self.upstream, tool, 1, call_count)
        return [self.measure_calls(proxy, tool, 1, call_count) - direct for proxy in proxies]
