//! Shared support for the end-to-end tests.
//!
//! A test creates a [`Project`] in a temporary directory, configures servers from `tests/fixtures`
//! in it, and runs the binary there. Several modules add methods to `Project`, one per fixture.
//!
//! | Term | Meaning |
//! |---|---|
//! | Script | The JSON file that tells a fixture server what to serve. See `script.ts` |
//! | Behavior | The `_meta.test` field of one call to `upstream.ts`. See its `Behavior` type |
//! | Upstream | The server behind a gateway. Most tests have one, named `s` |
//! | Legacy, modern | The protocol generations: MCP up to 2025-11-25, and from 2026-07-28 |

mod billing;
mod builders;
mod call_response;
mod database;
mod gateway_process;
mod http;
mod json;
mod messages;
mod monitor;
mod output;
mod paths;
mod postgres;
mod process;
mod project;
mod rollout;
mod stdio_client;
mod upstream;
mod wait;
mod wrapper;

pub use self::{
    billing::{BILLING_CONFIG, build_billing_source, list_unexpected_differences},
    builders::{
        build_described_tool, build_error_result, build_legacy_script, build_script,
        build_stdio_entry, build_structured_result, build_text_result, build_tool,
        build_tool_requiring, with_read_only_hint,
    },
    call_response::CallResponse,
    database::Database,
    gateway_process::{GatewayProcess, LegacySession},
    http::{
        HttpResponse, format_bearer_header, format_http_request, open_http_request, read_until,
    },
    json::{collect_strings, get_array, get_string, sum_calls, with_field},
    messages::{
        INVALID_PARAMS, LEGACY_VERSION, METHOD_NOT_FOUND, MODERN_VERSION, PARSE_ERROR, build_call,
        build_initialize_params, build_keyed_call, build_request,
    },
    monitor::{WEBHOOK_SECRET, build_ticket_script},
    output::CommandOutput,
    paths::{
        BINARY, build_search_path, list_manual_pages, node_fixture_path, python_path,
        read_repository_file, repository_path,
    },
    postgres::{POSTGRES_PASSWORD, Postgres, find_free_port},
    process::{ChildGuard, FixtureServer, send_signal},
    project::Project,
    stdio_client::StdioClient,
    upstream::build_upstream_entry,
    wait::{poll_until, wait_until},
};
