"""Benchmarks of `diff`, `lint` and `check`."""

import copy
import json
import random
import shlex
from pathlib import Path

from .common import (
    RELEASE_DIRECTORY,
    ROOT,
    TOOLKEEL,
    Command,
    Json,
    lock_servers,
    measure_commands,
    print_header,
    print_row,
    run_toolkeel_json,
)

MCP_COMPAT = ROOT / ".cache/tools/bin/mcp-compat"
NODE_MODULES = ROOT / "tests/fixtures/node/node_modules"
REAL_SERVERS: list[list[str]] = [
    ["node", f"{NODE_MODULES}/playwright-after/cli.js"],
    ["node", f"{NODE_MODULES}/filesystem-modern/dist/index.js", "."],
    ["node", f"{NODE_MODULES}/everything-modern/dist/index.js", "stdio"],
    [f"{ROOT}/.cache/python-modern/bin/mcp-server-git"],
]


def fetch_real_tools() -> list[Json]:
    tools: list[Json] = []
    for argv in REAL_SERVERS:
        tools += run_toolkeel_json("snapshot", f"stdio:{shlex.join(argv)}")["tools"]
    random.Random(0).shuffle(tools)
    return tools


def repeat_tools(tools: list[Json], count: int, prefix: str = "") -> list[Json]:
    """Returns `count` tools with unique names, cycling through `tools`."""
    repeated = []
    for index in range(count):
        tool = tools[index % len(tools)]
        repeated.append({**tool, "name": f"{prefix}{tool['name']}_{index}"})
    return repeated


def edit_tool(tool: Json, edit_index: int) -> Json:
    """Applies one of four edits. The first three are breaking changes that need a witness."""
    tool = copy.deepcopy(tool)
    schema = tool["inputSchema"]
    properties = schema.setdefault("properties", {})
    required = schema.get("required", [])
    name = next(iter(properties), None)

    if name is None or edit_index % 4 == 0:
        properties["reason"] = {"type": "string"}
        schema["required"] = [*required, "reason"]
    elif edit_index % 4 == 1:
        properties[f"{name}_value"] = properties.pop(name)
        schema["required"] = [f"{key}_value" if key == name else key for key in required]
    elif edit_index % 4 == 2:
        properties[name] = {"type": "null"}
    else:
        properties["verbose"] = {"type": "boolean"}
        tool["description"] += " Covers the last 30 days."
    return tool


def write_catalogs(old: list[Json], new: list[Json]) -> list[str]:
    Path("old.json").write_text(json.dumps(old, indent=2))
    Path("new.json").write_text(json.dumps(new, indent=2))
    return ["old.json", "new.json"]


def write_edited_catalogs(old: list[Json]) -> list[str]:
    """Writes `old`, and a copy in which every tenth tool is edited."""
    new = list(old)
    for index in range(0, len(old), 10):
        new[index] = edit_tool(old[index], index // 10)
    return write_catalogs(old, new)


def benchmark_diff(tools: list[Json]) -> None:
    print_header("Tools, a tenth changed", "toolkeel, CPU ms", "mcp-compat, CPU ms", "Ratio")
    for tool_count, run_count in [(10, 51), (1_000, 31), (10_000, 7)]:
        files = write_edited_catalogs(repeat_tools(tools, tool_count))
        commands: list[Command] = [
            [TOOLKEEL, "diff", "--format", "json", *files],
            [MCP_COMPAT, "--json", *files],
        ]
        toolkeel, peer = measure_commands(commands, run_count)
        ratio = peer.cpu_ms / toolkeel.cpu_ms
        print_row(
            f"{tool_count:,}", f"{toolkeel.cpu_ms:.1f}", f"{peer.cpu_ms:.1f}", f"{ratio:.1f}x"
        )


def benchmark_lint(tools: list[Json]) -> None:
    old, new = write_edited_catalogs(repeat_tools(tools, 1_000))
    targets = "openai-strict,anthropic,gemini,vscode"
    cases = {
        "`diff`, a tenth changed": ["diff", old, new],
        "`diff`, none changed": ["diff", old, old],
        "`lint`": ["lint", new],
        f"`lint --target {targets}`": ["lint", new, "--target", targets],
    }
    costs = measure_commands([[TOOLKEEL, *argv, "--format", "json"] for argv in cases.values()], 31)

    print_header("On 1,000 tools", "CPU ms", "Relative to the first row")
    for case, cost in zip(cases, costs, strict=True):
        print_row(case, f"{cost.cpu_ms:.1f}", f"{cost.cpu_ms / costs[0].cpu_ms:.1f}x")


def build_doubling_references(maximum: int) -> list[Json]:
    """Returns a tool whose schema has 2^40 leaves if its references are expanded."""
    definitions: Json = {"d40": {"type": "integer", "maximum": maximum}}
    for level in range(40):
        child = {"$ref": f"#/$defs/d{level + 1}"}
        definitions[f"d{level}"] = {"type": "object", "properties": {"left": child, "right": child}}
    return [{"name": "tree", "inputSchema": {"$ref": "#/$defs/d0", "$defs": definitions}}]


def benchmark_worst_cases(tools: list[Json]) -> None:
    cases = {
        "10,000 real tools, all renamed": (
            repeat_tools(tools, 10_000),
            repeat_tools(tools, 10_000, "acme_"),
        ),
        "A changed leaf under references that double at 40 levels": (
            build_doubling_references(10),
            build_doubling_references(5),
        ),
    }
    print_header("Case", "Wall ms")
    for case, (old, new) in cases.items():
        [cost] = measure_commands([[TOOLKEEL, "diff", *write_catalogs(old, new)]], 5)
        print_row(case, f"{cost.wall_ms:.0f}")


def benchmark_concurrent_check() -> None:
    """The servers sleep instead of computing, so the result does not depend on the core count."""
    helpdesk = str(RELEASE_DIRECTORY / "examples/helpdesk")
    servers = {
        f"s{number}": {
            "command": "sh",
            "args": ["-c", f'sleep {number / 5}; exec "$0" 1', helpdesk],
        }
        for number in range(1, 11)
    }
    lock_servers(servers)
    [cost] = measure_commands([[TOOLKEEL, "check"]], 3)
    print_row("`check` on ten servers that take 200 to 2,000 ms to start", f"{cost.wall_ms:.0f}")
