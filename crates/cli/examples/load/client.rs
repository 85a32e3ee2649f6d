//! The load generators, which send one request repeatedly and print percentiles of its latency.

use std::{
    hash::{BuildHasher, RandomState},
    io::{self, BufRead, Write},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{Result, server::read_http_head};

/// The text in a request that is replaced by a unique idempotency key of the same length.
const KEY_PLACEHOLDER: &str = "################";
/// Every successful response has one of these in its first [`CHECKED_PREFIX_BYTES`]. The first
/// three are from the benchmark server's row results, text result and tool list. The last is from
/// the `revenue` tool of the billing fixture.
const SUCCESS_MARKERS: [&str; 4] = ["Found.", "A line", "Finds tickets", "total"];
const CHECKED_PREFIX_BYTES: usize = 200;

/// Fails unless the call succeeded, because a rejection is fast and would distort the figures.
fn check_response(response: &[u8]) -> Result<()> {
    let prefix = String::from_utf8_lossy(&response[..response.len().min(CHECKED_PREFIX_BYTES)]);
    if SUCCESS_MARKERS.iter().any(|marker| prefix.contains(marker)) {
        Ok(())
    } else {
        Err(prefix.into_owned().into())
    }
}

/// Prints the median and the 99th percentile, in microseconds.
fn print_percentiles(mut latencies: Vec<Duration>) {
    latencies.sort_unstable();
    let get_percentile =
        |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e6;
    println!("{} {}", get_percentile(50), get_percentile(99));
}

/// Sends `request` `call_count` times in all over `connection_count` concurrent connections, and
/// sleeps for `delay` before each call.
pub async fn measure_http(
    port: u16,
    connection_count: usize,
    call_count: usize,
    request: &str,
    delay: Duration,
) -> Result<()> {
    // Each call needs its own key, or the gateway would answer it from the stored result of the
    // first. The key keeps the placeholder's length, so `Content-Length` stays correct.
    let parts_around_key = request.split_once(KEY_PLACEHOLDER);
    let key_hasher = RandomState::new();

    let run_connection = async |connection_index| -> Result<_> {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        let mut socket = BufReader::new(socket);
        let mut body = Vec::new();
        let mut latencies = Vec::new();

        for call_index in 0..call_count / connection_count {
            let keyed_request = parts_around_key.map(|(prefix, suffix)| {
                let key = key_hasher.hash_one((connection_index, call_index));
                format!("{prefix}{key:016x}{suffix}")
            });
            thread::sleep(delay);

            let started_at = Instant::now();
            socket
                .write_all(keyed_request.as_deref().unwrap_or(request).as_bytes())
                .await?;
            let content_length = read_http_head(&mut socket).await?;
            body.resize(
                content_length.ok_or("the response has no Content-Length")?,
                0,
            );
            socket.read_exact(&mut body).await?;
            latencies.push(started_at.elapsed());
            check_response(&body)?;
        }
        Ok(latencies)
    };

    let latencies = try_join_all((0..connection_count).map(run_connection)).await?;
    print_percentiles(latencies.concat());
    Ok(())
}

/// A child process that serves MCP on its standard streams.
struct StdioServer {
    child: Child,
    stdin: ChildStdin,
    stdout: io::BufReader<ChildStdout>,
}

impl StdioServer {
    fn spawn(program: &str, arguments: &[&str]) -> Result<Self> {
        let mut child = Command::new(program)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let stdin = child.stdin.take().ok_or("the server has no stdin pipe")?;
        let stdout = child.stdout.take().ok_or("the server has no stdout pipe")?;
        Ok(Self {
            child,
            stdin,
            stdout: io::BufReader::new(stdout),
        })
    }
}

/// Starts a server for each index up to the highest in `server_order`, and sends `message` to them
/// in that order, cyclically, `call_count` times in all.
pub fn measure_stdio(
    call_count: usize,
    server_order: &[usize],
    message: &str,
    program: &str,
    arguments: &[&str],
) -> Result<()> {
    let last_index = server_order.iter().copied().max().unwrap_or(0);
    let mut servers = (0..=last_index)
        .map(|_| StdioServer::spawn(program, arguments))
        .collect::<Result<Vec<_>>>()?;

    let request = format!("{message}\n");
    let mut latencies = Vec::new();
    for &index in server_order.iter().cycle().take(call_count) {
        let server = &mut servers[index];
        let started_at = Instant::now();
        let mut response = Vec::new();
        server.stdin.write_all(request.as_bytes())?;
        server.stdout.read_until(b'\n', &mut response)?;
        latencies.push(started_at.elapsed());
        check_response(&response)?;
    }

    for mut server in servers {
        drop(server.stdin);
        server.child.wait()?;
    }
    print_percentiles(latencies);
    Ok(())
}
