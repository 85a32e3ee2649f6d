//! Records one sanitized call for each consumer, tool and set of used arguments, for replay.
//!
//! *Replay* later sends these samples to a server's current and next release, to compare the
//! results. A *consumer* is a named caller. A *bound* argument is one that the gateway fills in
//! from an attribute of the caller, such as its tenant.
//!
//! An *entry* is the called tool in one *revision* (approved version) of the server's catalog. A
//! call's *usage* lists the argument paths and the enum values that it uses.

use serde_json::{Value, json};
use toolkeel_contract::Digest;
use toolkeel_policy::CompiledEntry;
use toolkeel_protocol::{CallParams, parse_value};
use toolkeel_rollout::Sanitizer;
use toolkeel_schema::ArgumentUsage;
use toolkeel_store::{KeyPermissions, Recording, StoredCall};

use crate::session::RequestContext;

/// Records the call in `params`, unless this process has recorded one with the same `usage`.
///
/// Bound arguments are omitted. All other values are sanitized, except for the values of enums.
pub(super) fn record_for_replay(
    request: &RequestContext,
    entry: &CompiledEntry,
    params: &CallParams,
    usage: &ArgumentUsage,
) {
    let context = request.gateway_context();
    let caller = &request.session.client().caller;
    let deduplication_key = (
        &caller.server,
        &caller.consumer,
        &entry.name,
        entry.revision,
        usage,
    );
    if !context.call_log.try_reserve_recording(deduplication_key) {
        return;
    }

    let mut arguments = params.arguments().clone();
    if let Value::Object(members) = &mut arguments {
        members.retain(|name, _| !entry.policy.is_bound(name));
    }
    context.secrets.mask_json(&mut arguments);
    let is_enum_value = |value: &Value| {
        usage
            .enum_values
            .iter()
            .any(|(_, text)| parse_value(text).as_ref() == Some(value))
    };
    // Enum values come from the schema, so they are not user data.
    let arguments = Sanitizer::default().sanitize_value(&arguments, &is_enum_value);

    let consumer = &request.session.consumer;
    let consumer_name = context.secrets.mask(&caller.consumer).into_owned();
    // The id omits the argument values, so that every gateway derives the same id for calls with
    // the same usage.
    let identity = json!([
        caller.server,
        consumer_name,
        &*entry.name,
        usage.used,
        usage.enum_values
    ]);
    context.call_log.add_recording(Recording {
        id: Digest::from_json(&identity).to_string(),
        server: caller.server.clone(),
        consumer: consumer_name,
        permissions: KeyPermissions {
            scopes: consumer.permissions.scopes.clone(),
            attributes: consumer.permissions.attributes.clone(),
            ..KeyPermissions::default()
        },
        has_every_scope: consumer.has_every_scope,
        call: StoredCall {
            revision: request.policy().digests.surface.to_string(),
            tool: entry.name.to_string(),
            arguments,
        },
    });
}
