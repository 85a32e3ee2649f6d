//! Serves the one client that has started this process, on standard input and output.
//!
//! A *consumer* is the caller's name and permissions, and the *upstream* is the proxied server. A
//! *frame* is one serialized JSON-RPC message.

use std::{rc::Rc, time::Duration};

use tokio::{
    task::{spawn_local, yield_now},
    time::timeout,
};
use toolkeel_mcp::{
    stdio_server::{self, ClientMessages, ClientReader},
    write_lines,
};
use toolkeel_platform::AbortOnDropHandle;

use super::{accept_messages, enqueue_response};
use crate::{
    Consumer, Gateway,
    session::{ClientQueue, Session},
};

/// How long reading pauses while the session is at its call limit. It cannot pause forever, because
/// the input may contain a response that the calls are waiting for.
const BACKPRESSURE_TIMEOUT: Duration = Duration::from_secs(1);
const OUTPUT_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves the gateway's only server to `consumer`, until the input ends or `shutdown` resolves. It
/// returns when the calls in flight have finished.
pub async fn serve_stdio(gateway: Rc<Gateway>, consumer: Consumer, shutdown: impl Future) {
    let Some(upstream) = gateway.list_upstreams().pop() else {
        return;
    };
    gateway.sync_rollouts().await;
    // The owner id separates the MCP tasks of callers. It is empty, because there is only one.
    let session = Session::new(upstream, Rc::new(consumer), "");

    // The output has its own queue, because the session's stream closes with the session, and calls
    // may be answered after that.
    let output_queue = Rc::new(ClientQueue::default());
    let _notification_task = AbortOnDropHandle::spawn(forward_frames(
        session.open_stream(),
        Rc::clone(&output_queue),
    ));
    let mut output_task = AbortOnDropHandle::spawn(write_output(Rc::clone(&output_queue)));
    let mut input_task =
        AbortOnDropHandle::spawn(read_input(Rc::clone(&session), Rc::clone(&output_queue)));
    let listener = async {
        tokio::select! {
            // After the input ends, the client can no longer answer the upstream's requests.
            _ = input_task.join() => session.fail_server_requests(),
            // Input is still read while draining, because a call may be waiting for the client.
            _ = shutdown => gateway.context.is_draining.set(true),
        }
    };
    gateway.run_until(listener).await;

    output_queue.close();
    let _ = timeout(OUTPUT_FLUSH_TIMEOUT, output_task.join()).await;
}

async fn forward_frames(source: Rc<ClientQueue>, destination: Rc<ClientQueue>) {
    while let Some(frame) = source.receive().await {
        destination.send_frame_or_drop(frame).await;
    }
}

async fn write_output(output_queue: Rc<ClientQueue>) {
    let _ = write_lines(&output_queue, stdio_server::open_stdout()).await;
    output_queue.close();
}

async fn read_input(session: Rc<Session>, output_queue: Rc<ClientQueue>) {
    let mut reader = ClientReader::new(session.upstream.newest_policy().settings().max_body_bytes);
    let mut has_backpressure_timed_out = false;
    while let Some(ClientMessages { messages, is_batch }) =
        reader.read_messages(&output_queue).await
    {
        if let Some(response) = accept_messages(&session, messages, is_batch, &output_queue).await {
            spawn_local(enqueue_response(response, Rc::clone(&output_queue)));
        }
        output_queue.wait_for_capacity().await;

        // One session may use only half of `max_calls`, and further calls would be rejected.
        let max_session_calls = session
            .upstream
            .newest_policy()
            .settings()
            .max_calls
            .div_ceil(2);
        let in_flight = &session.in_flight_requests;
        if in_flight.count() < max_session_calls {
            has_backpressure_timed_out = false;
        } else if !has_backpressure_timed_out {
            has_backpressure_timed_out = timeout(
                BACKPRESSURE_TIMEOUT,
                in_flight.wait_until_below(max_session_calls),
            )
            .await
            .is_err();
        }
        // Yielding lets the excess requests be rejected before more are read.
        if has_backpressure_timed_out {
            yield_now().await;
        }
    }
}
