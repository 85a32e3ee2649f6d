//! Finds the revision whose schema a call matches, and authorizes the call under that revision.
//!
//! Authorization is checked under each revision that is tried, and a failure is final: only invalid
//! arguments lead to the next revision. The upstream is needed only to choose the first revision
//! for an unknown consumer, and to explain an unknown name.
//!
//! A *revision* is an approved version of the catalog of the *upstream* (the proxied server), and
//! an *entry* is one tool or prompt in it. A *pin* restricts a call to one revision. The gateway
//! fills in *bound* arguments from attributes of the *consumer*, which is the named caller.

use std::{mem, rc::Rc};

use toolkeel_contract::Section;
use toolkeel_policy::{
    CallError, CompiledEntry, ErrorCode, RequestError,
    arguments::{ArgumentError, get_call_name, truncate_name, validate_arguments},
    authorization::authorize_call,
    deprecation,
    headers::check_argument_headers,
};
use toolkeel_protocol::{
    CallParams,
    message::{INVALID_PARAMS, RpcError},
};
use toolkeel_schema::ArgumentUsage;

use super::Call;
use crate::session::PreferredRevision;

/// A call that is authorized, and valid under one revision.
pub(super) struct ResolvedCall<'a> {
    /// The entry in that revision.
    pub entry: &'a Rc<CompiledEntry>,
    /// The validation error under the revision whose tool list the caller has, if the call is valid
    /// only under another revision.
    pub listed_revision_error: Option<CallError>,
}

/// The validation failure under the first revision that has the entry.
struct FirstFailure {
    revision: usize,
    argument_error: ArgumentError,
    argument_usage: ArgumentUsage,
}

impl<'a> Call<'a> {
    /// Selects the first revision under which the call is valid, and writes the bound arguments
    /// into `params`.
    pub(super) async fn resolve_revision(
        &mut self,
        params: &mut CallParams,
    ) -> Result<ResolvedCall<'a>, RequestError> {
        let request = self.request;
        let name = get_call_name(params)?;
        // The name to log is taken from an approved catalog, because the caller's text may contain
        // anything.
        let mut newest_first = request.revisions.policies().iter().rev();
        self.name = newest_first
            .find_map(|policy| policy.entries(self.section).get(name))
            .map(|entry| Rc::clone(&entry.name));

        let pinned = request.resolve_pin(params.meta())?;
        self.is_pinned = pinned.is_some();
        if self.section == Section::Tools
            && let Err(error) = deprecation::check_tool_name(
                &request.revisions.config.contract,
                name,
                |deprecation| request.is_new_consumer_for(deprecation),
            )
        {
            self.name = Some(name.into());
            return Err(error.into());
        }

        let preferred = match pinned {
            Some(policy) => PreferredRevision {
                policy,
                has_listed: true,
            },
            None => request.find_preferred_revision().await,
        };
        request.revision_index.set(preferred.policy.index);
        // `self.name` is `None` if no revision has an entry with this name.
        let Some(locked_name) = self.name.clone() else {
            return Err(Box::pin(self.build_unknown_name_error(name)).await);
        };
        match self.try_revisions(&locked_name, &preferred, params)? {
            Some(resolved) => Ok(resolved),
            None => Err(Box::pin(self.build_unknown_name_error(&locked_name)).await),
        }
    }

    /// Tries `preferred`, and then the fallback revisions unless the call is pinned. It returns
    /// `None` if none of them has an entry called `name`.
    fn try_revisions(
        &mut self,
        name: &str,
        preferred: &PreferredRevision<'a>,
        params: &mut CallParams,
    ) -> Result<Option<ResolvedCall<'a>>, RequestError> {
        let request = self.request;
        let section = self.section;
        let caller = request.session.consumer.as_permissions();
        let fallbacks =
            (!self.is_pinned).then(|| request.iter_fallback_revisions(preferred.policy.index));
        let policies = [preferred.policy]
            .into_iter()
            .chain(fallbacks.into_iter().flatten());

        let mut first_failure: Option<FirstFailure> = None;
        for entry in policies.filter_map(|policy| policy.entries(section).get(name)) {
            // An argument that is bound in one revision may be unknown to the next.
            let may_need_restoring =
                !entry.policy.bindings.is_empty() && request.revisions.has_history;
            let unbound_params = may_need_restoring.then(|| params.clone());
            request.revision_index.set(entry.revision);

            // The headers are compared before binding, but matter only if the revision matches.
            let header_check = check_argument_headers(request.headers.as_ref(), entry, params);
            // The list is empty, because no translation has filled in a bound argument yet.
            authorize_call(&caller, entry, params, &[])?;
            let Err(argument_error) = validate_arguments(entry, params, &mut self.argument_usage)
            else {
                header_check?;
                let listed_revision_error = first_failure
                    .filter(|failure| {
                        preferred.has_listed && failure.revision == preferred.policy.index
                    })
                    .map(|failure| failure.argument_error.error);
                return Ok(Some(ResolvedCall {
                    entry,
                    listed_revision_error,
                }));
            };

            let argument_usage = mem::take(&mut self.argument_usage);
            first_failure.get_or_insert(FirstFailure {
                revision: entry.revision,
                argument_error,
                argument_usage,
            });
            if let Some(unbound_params) = unbound_params {
                *params = unbound_params;
            }
        }

        let Some(failure) = first_failure else {
            return Ok(None);
        };
        // No revision accepts the call, so it is reported and logged under the first that was
        // tried.
        request.revision_index.set(failure.revision);
        self.rejected_path = Some(failure.argument_error.rejected_path);
        self.argument_usage = failure.argument_usage;
        Err(failure.argument_error.error.into())
    }

    /// Builds the error for a `name` that the caller's revisions do not have. It is
    /// `TOOL_NOT_APPROVED` if the name is excluded or the upstream has it, and otherwise
    /// `INVALID_PARAMS`.
    async fn build_unknown_name_error(&mut self, name: &str) -> RequestError {
        let session = &self.request.session;
        let policy = self.request.policy();
        let noun = self.section.noun();
        let is_excluded = self.section == Section::Tools
            && policy.server().catalog_filter.exclude_tools.contains(name);
        if !is_excluded {
            let checked = session.get_checked_connection(policy).await;
            if !checked.is_ok_and(|checked| checked.report.is_unapproved(self.section, name)) {
                return RpcError::new(
                    INVALID_PARAMS,
                    format!("Unknown {noun}: {}", truncate_name(name)),
                )
                .into();
            }
        }

        self.name = Some(
            self.request
                .gateway_context()
                .secrets
                .mask(truncate_name(name))
                .into(),
        );
        let approve_command = policy.format_command("approve");
        let message = format!(
            "This {noun} is not approved. Use one that is listed, or have the user review it with \
             {approve_command}."
        );
        ErrorCode::ToolNotApproved.with_message(message).into()
    }
}
