//! `toolkeel serve`: proxies every locked server over HTTP, and runs the monitor, the dashboard
//! and the trace exporter beside the gateway.
//!
//! The *gateway* is the proxy that enforces each server's approved catalog in the lock. The
//! *monitor* polls the servers, and raises alerts about outages and changed catalogs.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

use clap::Args;
use toolkeel_gateway::HttpServerConfig;
use toolkeel_monitor::Monitor;
use toolkeel_platform::{AbortOnDropHandle, files::raise_open_file_limit};
use toolkeel_telemetry::{OtlpConfig, SpanExporter, Telemetry};
use toolkeel_web::AdminRouter;
use toolkeel_workflow::{Context, Error as WorkflowError};

use crate::{
    arguments::Format,
    console::Console,
    error::Error,
    exit_status::ExitStatus,
    gateway::{GatewayHandles, run_gateway},
};

/// The arguments of `toolkeel serve`.
#[derive(Args)]
pub struct Arguments {
    /// The address and port to listen on. Port 0 selects a free port
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "127.0.0.1:7411",
        value_parser = parse_address
    )]
    listen: SocketAddr,
    /// Require no API key. This is allowed only on a loopback address
    #[arg(long)]
    no_auth: bool,
    /// Serve TLS with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow unencrypted HTTP on a non-loopback address, because a proxy terminates TLS
    #[arg(long)]
    behind_proxy: bool,
    /// The format of standard error. With json, it also has a line for each call
    #[arg(long, value_enum, default_value_t)]
    pub log_format: Format,
    /// Send traces to this collector, as OTLP over HTTP [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
}

/// Resolves `HOST:PORT`, and prefers an IPv4 address.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or("expected an address and a port, such as 127.0.0.1:7411")
}

/// Serves until a signal arrives.
pub fn run(
    mut arguments: Arguments,
    context: &Context,
    console: &Console,
) -> Result<ExitStatus, Error> {
    let otlp_config =
        OtlpConfig::from_flag_or_env(arguments.otlp_endpoint.take()).map_err(|message| {
            WorkflowError::usage(
                message,
                "correct it; a collector's URL has the form http://localhost:4318",
            )
        })?;
    // Each upstream server takes one or two connections.
    raise_open_file_limit();
    run_gateway(context, console, None, async |handles| {
        serve_http(arguments, otlp_config, handles).await
    })
}

async fn serve_http(
    arguments: Arguments,
    otlp_config: Option<OtlpConfig>,
    handles: GatewayHandles,
) -> Result<(), Error> {
    let GatewayHandles {
        gateway,
        shutdown,
        call_log,
    } = handles;
    let exporter = otlp_config.map(|config| {
        let secrets = Arc::clone(gateway.secrets());
        let gateway = Rc::clone(&gateway);
        SpanExporter::new(config, secrets, move |message| gateway.log_message(message))
    });
    // `call_log` prints a JSON line for each call to standard error. It is not the log in the
    // store.
    let logs_calls = arguments.log_format == Format::Json;
    let telemetry = Telemetry::new(exporter.clone(), logs_calls.then_some(call_log))
        .map_err(|cause| Error::from_system_error("set up the metrics", cause))?;
    let telemetry = Rc::new(telemetry);
    // The gateway passes the record of each call to `telemetry`, for metrics, traces and that log.
    gateway.set_observer(Rc::<Telemetry>::clone(&telemetry));

    let server = HttpServerConfig {
        address: arguments.listen,
        tls: arguments.tls_cert.zip(arguments.tls_key).map(Into::into),
        is_behind_proxy: arguments.behind_proxy,
        requires_api_keys: !arguments.no_auth,
        admin_handler: Rc::new(AdminRouter {
            gateway: Rc::clone(&gateway),
            telemetry,
        }),
    };
    let export_task = exporter
        .as_ref()
        .map(|exporter| AbortOnDropHandle::spawn(Rc::clone(exporter).run()));
    let monitor_until_shutdown = async {
        let monitor = Monitor::start(Rc::clone(&gateway));
        shutdown.await;
        monitor.stop().await;
    };
    server
        .serve(Rc::clone(&gateway), monitor_until_shutdown)
        .await?;

    // The exporter stops last, so that it flushes the spans of the final calls.
    if let (Some(exporter), Some(mut task)) = (exporter, export_task) {
        exporter.shut_down(task.join()).await;
    }
    Ok(())
}
