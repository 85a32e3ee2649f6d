"""Benchmarks of the gateway's cost for each call."""

import subprocess
from contextlib import ExitStack

from .common import (
    LOAD,
    TOOLKEEL,
    Command,
    format_ratio,
    lock_stdio_server,
    print_header,
    print_row,
)
from .deployment import CallCost, Deployment, build_request, measure_rounds

CONCURRENCY = 32
CPU_TITLE = f"CPU µs a call, {CONCURRENCY} in flight"


def compare_proxies(deployment: Deployment, case: str, tool: str | None, call_count: int) -> None:
    proxies = [deployment.nginx, deployment.gateway]
    nginx_added, gateway_added = measure_rounds(
        lambda: deployment.measure_added_latency(proxies, tool, call_count // 8)
    )
    nginx_loaded, gateway_loaded = measure_rounds(
        lambda: [
            deployment.measure_calls(proxy, tool, CONCURRENCY, call_count) for proxy in proxies
        ]
    )
    nginx_peak, gateway_peak = (proxy.read_megabytes("VmHWM") for proxy in proxies)
    print_row(
        case,
        format_ratio(gateway_loaded.cpu, nginx_loaded.cpu),
        format_ratio(gateway_added.median, nginx_added.median),
        f"{gateway_added.p99:,.0f} / {nginx_added.p99:,.0f}",
        f"{gateway_peak:.0f} / {nginx_peak:.0f}",
    )


def benchmark_against_nginx() -> None:
    print_header("toolkeel / nginx", CPU_TITLE, "Added median, µs", "Added p99, µs", "Peak MB")
    for case, era, tool_count, tool, call_count in [
        ("Small calls, modern", "modern", 4, "small", 32_000),
        ("Small calls, legacy", "legacy", 4, "small", 32_000),
        ("SSE replies", "legacy", 4, "sse", 16_000),
        ("Small calls, 1,000 tools", "modern", 1_000, "small", 16_000),
        ("The list of 1,000 tools", "modern", 1_000, None, 640),
        ("1 MB of text", "modern", 4, "text", 320),
        ("1 MB of validated rows", "modern", 4, "rows", 128),
    ]:
        with ExitStack() as stack:
            compare_proxies(Deployment(stack, era, tool_count), case, tool, call_count)


def compare_adapted_calls(case: str, old_names: dict[str, str], tool: str, call_count: int) -> None:
    with ExitStack() as stack:
        deployments = [Deployment(stack), Deployment(stack, old_names=old_names)]
        plain_loaded, adapted_loaded = measure_rounds(
            lambda: [
                deployment.measure_calls(deployment.gateway, tool, CONCURRENCY, call_count)
                for deployment in deployments
            ]
        )
        plain_added, adapted_added = measure_rounds(
            lambda: [
                deployment.measure_added_latency([deployment.gateway], tool, call_count // 8)[0]
                for deployment in deployments
            ]
        )
    print_row(
        case,
        format_ratio(adapted_loaded.cpu, plain_loaded.cpu, 2),
        format_ratio(adapted_added.median, plain_added.median, 2),
    )


def benchmark_adapters() -> None:
    argument = {"query": "query_text"}
    argument_and_field = argument | {"title": "title_text"}
    print_header("Adapted / plain", CPU_TITLE, "Added median, µs")
    compare_adapted_calls("A renamed argument", argument, "small", 32_000)
    compare_adapted_calls("That and a renamed result field", argument_and_field, "small", 32_000)
    compare_adapted_calls("The same in 1 MB of rows", argument_and_field, "rows", 128)


def measure_stdio_calls(command: Command) -> CallCost:
    request = build_request("modern", "small")
    median, p99 = subprocess.check_output([LOAD, "stdio", "10000", request, *command]).split()
    return CallCost(float(median), float(p99))


def benchmark_stdio() -> None:
    server = [str(LOAD), "serve", "stdio", "modern", "4"]
    lock_stdio_server(server)
    proxies: list[Command] = [
        ["sh", "-c", 'cat | "$@" | cat', "relay", *server],
        [TOOLKEEL, "run", "s"],
    ]

    def measure_added_latency() -> list[CallCost]:
        direct = measure_stdio_calls(server)
        return [measure_stdio_calls(proxy) - direct for proxy in proxies]

    relay, gateway = measure_rounds(measure_added_latency)
    print_header("`run` / a byte relay", "Added median, µs", "Added p99, µs")
    print_row(
        "Small calls",
        format_ratio(gateway.median, relay.median),
        f"{gateway.p99:,.0f} / {relay.p99:,.0f}",
    )


def benchmark_memory() -> None:
    with ExitStack() as stack:
        deployment = Deployment(stack)
        sizes = []
        for _ in range(10):
            deployment.measure_calls(deployment.gateway, "small", CONCURRENCY, 100_000)
            sizes.append(f"{deployment.gateway.read_megabytes('VmRSS'):.1f}")
    print(f"\nResident MB after each 100,000 calls: {', '.join(sizes)}")
