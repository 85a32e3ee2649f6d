//! A fast MCP server and a load generator, for `scripts/bench-gateway`. [`USAGE`] lists the modes.

mod call_log;
mod client;
mod server;

use std::{env, error::Error, time::Duration};

use tokio::runtime::Builder;

use crate::server::Server;

const USAGE: &str = "usage: load serve stdio|http legacy|modern TOOLS \
    | load http PORT IN_FLIGHT CALLS REQUEST DELAY_MS \
    | load stdio|two-servers CALLS MESSAGE COMMAND… \
    | load log CALLS REVISION";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let argv: Vec<_> = env::args().skip(1).collect();
    let argv: Vec<_> = argv.iter().map(String::as_str).collect();
    let runtime = Builder::new_current_thread().enable_all().build()?;

    match argv[..] {
        ["serve", "stdio", generation, tool_count] => {
            Server::new(generation, tool_count.parse()?).serve_stdio()
        }
        ["serve", "http", generation, tool_count] => {
            runtime.block_on(Server::new(generation, tool_count.parse()?).serve_http())
        }
        ["log", call_count, revision] => {
            runtime.block_on(call_log::fill_call_log(call_count.parse()?, revision))
        }
        [
            "http",
            port,
            connection_count,
            call_count,
            request,
            delay_ms,
        ] => {
            let delay = Duration::from_millis(delay_ms.parse()?);
            runtime.block_on(client::measure_http(
                port.parse()?,
                connection_count.parse()?,
                call_count.parse()?,
                request,
                delay,
            ))
        }
        [
            mode @ ("stdio" | "two-servers"),
            call_count,
            message,
            program,
            ref arguments @ ..,
        ] => {
            // `two-servers` imitates `toolkeel replay`, which sends each test call twice to the
            // current server (index 0) and once to its new version (index 1).
            let server_order: &[usize] = if mode == "stdio" { &[0] } else { &[0, 1, 0] };
            client::measure_stdio(
                call_count.parse()?,
                server_order,
                message,
                program,
                arguments,
            )
        }
        _ => Err(USAGE.into()),
    }
}
