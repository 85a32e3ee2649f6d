//! Groups and orders findings for the formats that people read.
//!
//! An edit that is repeated across tools is shown once, under the names of all of those tools. The
//! most severe findings come first.
//!
//! A *finding* is one change or lint result, and its *subject* is the tool, prompt, resource
//! template or server that it is about. *Poisoning* is text that manipulates the model, and
//! outranks every other finding.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    mem::{self, Discriminant},
};

use toolkeel_contract::{
    ChangeClass, FailureMode, Finding, Location, SecurityCategory, Subject, impact::Impact,
};

use crate::{FailureThreshold, WordDiff};

/// The number of times that an edit must occur to be shown only once.
const MIN_REPETITIONS: usize = 3;

/// The groups of one server.
pub(crate) struct ServerGroups<'a> {
    /// The name of the server, or `None` for a catalog that has no name.
    pub server: Option<&'a str>,
    /// The groups, starting with the most severe.
    pub groups: Vec<FindingGroup<'a>>,
}

/// The findings that apply to exactly the same subjects.
pub(crate) struct FindingGroup<'a> {
    /// One subject, or the several that share the findings.
    pub subjects: Vec<&'a Subject>,
    /// The findings, starting with the most severe.
    pub findings: Vec<GroupedFinding<'a>>,
}

impl FindingGroup<'_> {
    /// Returns whether each finding represents more than one subject.
    pub fn has_several_subjects(&self) -> bool {
        self.subjects.len() > 1
    }
}

/// A finding that represents the same edit on every subject of its group.
pub(crate) struct GroupedFinding<'a> {
    /// The finding of the first subject.
    pub finding: &'a Finding,
    /// Its word diff, if it needs one.
    pub diff: Option<WordDiff>,
}

/// The properties in which two findings must be equal to count as the same edit.
#[derive(PartialEq, Eq, Hash)]
struct EditKey<'a> {
    server: Option<&'a str>,
    subject_kind: Discriminant<Subject>,
    rule_id: &'static str,
    path: &'a str,
    message: &'a str,
    failure: Option<FailureMode>,
    security_category: Option<SecurityCategory>,
    evidence: Option<&'a str>,
    location: Option<&'a Location>,
    impact: Option<&'a [Impact]>,
    text_changes: Option<Vec<(&'a str, &'a str)>>,
}

impl<'a> EditKey<'a> {
    fn new(finding: &'a Finding, diff: Option<&'a WordDiff>) -> Self {
        Self {
            server: finding.server.as_deref(),
            subject_kind: mem::discriminant(&finding.subject),
            rule_id: finding.rule.id,
            path: &finding.path,
            message: &finding.message,
            failure: finding.failure,
            security_category: finding.security_category,
            evidence: finding.evidence.as_deref(),
            location: finding.location.as_ref(),
            impact: finding.impact.as_deref(),
            text_changes: diff.map(WordDiff::list_changes),
        }
    }
}

/// How urgently a finding needs attention. The fields are in order of significance. `rank` orders
/// classes such as `breaking` and lint severities on one scale.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    is_poisoning: bool,
    rank: ChangeClass,
    needs_security_review: bool,
}

/// Groups `findings` by server and by their subjects. At each level, the item with the most severe
/// finding comes first.
pub(crate) fn group_findings(
    findings: &[Finding],
    threshold: FailureThreshold,
) -> Vec<ServerGroups<'_>> {
    let mut diffs: Vec<_> = findings.iter().map(WordDiff::from_finding).collect();
    let mut findings_by_server: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for indices in partition_by_edit(findings, &diffs) {
        // Each chunk is shown as one finding: all repetitions together, or each one separately.
        let chunk_size = if indices.len() >= MIN_REPETITIONS {
            indices.len()
        } else {
            1
        };
        for chunk in indices.chunks(chunk_size) {
            let finding = &findings[chunk[0]];
            let diff = diffs[chunk[0]].take();
            let mut subjects: Vec<_> = chunk
                .iter()
                .map(|&index| &findings[index].subject)
                .collect();
            subjects.dedup();

            let findings_by_subjects = findings_by_server
                .entry(finding.server.as_deref())
                .or_default();
            findings_by_subjects
                .entry(subjects)
                .or_default()
                .push(GroupedFinding { finding, diff });
        }
    }

    let finding_order = |grouped: &GroupedFinding<'_>| {
        Reverse(Priority {
            is_poisoning: grouped.finding.is_poisoning(),
            rank: threshold.get_level(grouped.finding).rank,
            needs_security_review: grouped.finding.security_category.is_some(),
        })
    };
    let group_order = |group: &FindingGroup<'_>| group.findings.first().map(finding_order);

    let mut servers = Vec::new();
    for (server, findings_by_subjects) in findings_by_server {
        let mut groups = Vec::new();
        for (subjects, mut findings) in findings_by_subjects {
            findings.sort_by_key(finding_order);
            groups.push(FindingGroup { subjects, findings });
        }
        groups.sort_by_key(group_order);
        servers.push(ServerGroups { server, groups });
    }
    servers.sort_by_key(|server| server.groups.first().and_then(group_order));
    servers
}

/// Returns the indices of the findings of each distinct edit, in order of first occurrence.
fn partition_by_edit(findings: &[Finding], diffs: &[Option<WordDiff>]) -> Vec<Vec<usize>> {
    let mut indices_by_edit: HashMap<_, Vec<_>> = HashMap::new();
    for (index, (finding, diff)) in findings.iter().zip(diffs).enumerate() {
        indices_by_edit
            .entry(EditKey::new(finding, diff.as_ref()))
            .or_default()
            .push(index);
    }

    let mut partitions: Vec<_> = indices_by_edit.into_values().collect();
    partitions.sort_unstable();
    partitions
}
