//! Applies steps to a real project, real gateways and the model's upstream. The steps of callers
//! are in `callers`.
//!
//! A *step* is one generated action of the model-based test. The *upstream* is a mock server, and
//! the *candidate* is a second one, to which rollouts move traffic. An *aspect* is a name or
//! default that differs between their releases.
//!
//! A *sequence* is one run of steps. The *replicas* are gateways that share a database, the
//! *store*. To *lock* a release is to record its catalog as an approved *revision*. An *order* is a
//! tool call with an idempotency key, and a *probe* sends calls that a gateway must reject or
//! restrict. An `age` counts back from the latest release or order.

mod callers;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread::sleep,
    time::Duration,
};

use toolkeel_contract::ProtocolGeneration;

use self::callers::Order;
use super::{
    deployment::{Replica, SharedStore},
    invariants::{OUTSIDER, PRIVILEGED_CALLER, Violations},
    release::{Aspect, Release},
    steps::{REPLICA_COUNT, Step, TENANTS},
    upstream::{CREDENTIAL, Upstream, UpstreamLog},
};
use crate::harness::{Postgres, Project, get_array, get_string};

/// The delay after a rollout command. Gateways poll the store for the stage, so some later steps
/// still run before they have seen it, as would happen in production.
const ROLLOUT_DELAY: Duration = Duration::from_millis(300);

/// How often each kind of event has occurred. The counts show that the sequences reach the states
/// that matter.
pub type EventCounts = BTreeMap<&'static str, usize>;

/// Everything that one sequence runs on.
pub struct World {
    replicas: Vec<Replica>,
    store: SharedStore,
    is_store_down: bool,
    /// The operator's checkout. Each replica has its own copy of the files.
    project: Project,
    server: Upstream,
    candidate: Upstream,
    upstream_log: Arc<Mutex<UpstreamLog>>,
    /// Every release that has been deployed anywhere, the latest last.
    releases: Vec<Release>,
    /// Every order that has been placed, the latest last.
    orders: Vec<Order>,
    /// The API key of each caller.
    api_keys: BTreeMap<&'static str, String>,
    /// The violations that have occurred so far.
    pub violations: Violations,
    /// The events that have occurred so far.
    pub event_counts: EventCounts,
}

/// Returns the item that is `age` positions before the last one, wrapping around.
fn select_by_age<T>(items: &[T], age: usize) -> Option<&T> {
    items.iter().rev().cycle().nth(age)
}

/// Configures the server `s` and its candidate, and returns a new API key for each caller.
fn configure_project(
    project: &Project,
    server: &Upstream,
    candidate: &Upstream,
) -> BTreeMap<&'static str, String> {
    // `OUTSIDER` needs a key that is not valid for `s`. A key that is created while the project has
    // one server is for that server only.
    project.write_config("[servers.other]\ncommand = 'true'");
    let outsider_key = project.create_key(&format!("{OUTSIDER} --tenant {OUTSIDER}"));
    let mut api_keys = BTreeMap::from([(OUTSIDER, outsider_key)]);

    let headers = "headers = { Authorization = 'Bearer ${SHOP_TOKEN}' }";
    let url = server.get_url();
    let candidate_url = candidate.get_url();
    project.write_config(format!(
        "[servers.s]\nurl = '{url}'\n{headers}\n\
         [servers.s.candidate]\nurl = '{candidate_url}'\n{headers}"
    ));
    for tenant in TENANTS {
        let scope = if tenant == PRIVILEGED_CALLER {
            "refunds"
        } else {
            "orders"
        };
        let api_key = project.create_key(&format!("{tenant} --tenant {tenant} --scope {scope}"));
        api_keys.insert(tenant, api_key);
    }
    api_keys
}

impl World {
    /// Starts the upstreams, locks the default release, and starts the replicas. The store is a new
    /// database on `postgres`, or else SQLite.
    pub fn new(binary: &str, generation: ProtocolGeneration, postgres: Option<&Postgres>) -> Self {
        let upstream_log = Arc::default();
        let server = Upstream::start(&upstream_log, generation);
        let candidate = Upstream::start(&upstream_log, generation);
        let mut project = Project::new();
        let store = postgres.map_or_else(
            || SharedStore::create_sqlite(&project),
            SharedStore::create_postgres,
        );
        binary.clone_into(&mut project.binary);
        project.set_env("TOOLKEEL_STORE", store.get_url());
        project.set_env("SHOP_TOKEN", CREDENTIAL);
        let api_keys = configure_project(&project, &server, &candidate);

        let mut world = Self {
            replicas: Vec::new(),
            store,
            is_store_down: false,
            project,
            server,
            candidate,
            upstream_log,
            releases: vec![Release::default()],
            orders: Vec::new(),
            api_keys,
            violations: Violations::default(),
            event_counts: EventCounts::new(),
        };
        world.apply_step(Step::EditToolPolicies);
        world.apply_step(Step::EditExclusion);
        world.project.run_cli("lock", 0);
        world.replicas = (0..REPLICA_COUNT)
            .map(|_| Replica::start(&world.project))
            .collect();
        world
    }

    /// Applies `step`, and checks the upstream's log.
    pub fn apply_step(&mut self, step: Step) {
        let live_release = self.server.get_release();
        match step {
            Step::Release(aspect) => self.deploy(live_release.with_changed(aspect)),
            Step::RedeployOlder { age } => self.deploy(self.find_release(age)),
            Step::Approve => _ = self.run_command("approve", "approve --yes"),
            Step::Adapt => _ = self.run_command("adapt", "adapt s --yes"),
            Step::EditToolPolicies => {
                self.edit_setting("tools", live_release.build_tool_policies());
            }
            Step::EditExclusion => self.edit_setting(
                "exclude_tools",
                vec![live_release.get_name(Aspect::ExcludedTool)].into(),
            ),
            Step::DeprecateTool { tool, age } => self.deprecate_tool(tool, age),
            Step::RetireTool { tool, age } => self.retire_tool(tool, age),
            Step::RetireRevision { index } => self.retire_revision(index),
            Step::StartRollout(aspect) => self.start_rollout(live_release.with_changed(aspect)),
            // `--override REASON` promotes while a gate is still waiting. `model` is the reason.
            Step::Promote => {
                self.transition_rollout("promote", "rollout promote s --override model");
            }
            Step::RollBack => self.transition_rollout("roll back", "rollout rollback s"),
            Step::Finish => {
                self.deploy(self.candidate.get_release());
                self.transition_rollout("finish", "rollout finish s");
            }
            Step::Reload {
                replica,
                has_archive,
            } => self.replicas[replica].reload(&self.project, has_archive),
            Step::Kill { replica } => self.kill_replica(replica),
            Step::BeginOutage => self.begin_outage(),
            Step::EndOutage => self.end_outage(),
            Step::Probe {
                replica,
                tenant,
                age,
            } => self.probe_guards(replica, tenant, self.find_release(age)),
            Step::Order {
                replica,
                tenant,
                age,
                has_quantity,
                fault,
            } => self.place_order(replica, tenant, self.find_release(age), has_quantity, fault),
            Step::Retry {
                replica,
                age,
                uses_live_names,
            } => self.retry_order(replica, age, uses_live_names),
        }
        self.violations
            .check_upstream_log(&self.upstream_log.lock().unwrap());
    }

    fn count_event(&mut self, event: &'static str) {
        *self.event_counts.entry(event).or_default() += 1;
    }

    fn find_release(&self, age: usize) -> Release {
        *select_by_age(&self.releases, age).unwrap()
    }

    fn deploy(&mut self, release: Release) {
        self.server.deploy(release);
        self.releases.push(release);
    }

    fn begin_outage(&mut self) {
        if !self.is_store_down {
            self.is_store_down = true;
            self.store.begin_outage();
        }
    }

    fn end_outage(&mut self) {
        self.is_store_down = false;
        self.store.end_outage();
    }

    fn kill_replica(&mut self, replica: usize) {
        self.end_outage();
        self.replicas[replica].restart();
    }

    /// Ends any outage, runs toolkeel, and returns whether it has succeeded, which counts as
    /// `event`. A command may fail, but must not crash.
    fn run_command(&mut self, event: &'static str, command_line: &str) -> bool {
        self.end_outage();
        let output = self
            .project
            .build_cli_command(command_line)
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(0..=2)),
            "`{command_line}` has crashed:\n{stderr}"
        );
        self.count_event(if output.status.success() {
            event
        } else {
            "rejected command"
        });
        output.status.success()
    }

    /// Sets `key` in the table `[servers.s]` of `toolkeel.toml`.
    fn edit_setting(&self, key: &str, value: toml::Value) {
        let mut config: toml::Table = self.project.read_file("toolkeel.toml").parse().unwrap();
        config["servers"]["s"]
            .as_table_mut()
            .unwrap()
            .insert(key.to_owned(), value);
        self.project.write_config(config.to_string());
    }

    fn deprecate_tool(&mut self, tool: Aspect, age: usize) {
        let name = self.find_release(age).get_name(tool);
        self.run_command(
            "deprecate",
            &format!("deprecate s/{name} --until 2099-01-01 --yes"),
        );
    }

    fn retire_tool(&mut self, tool: Aspect, age: usize) {
        let name = self.find_release(age).get_name(tool);
        self.run_command(
            "retire a tool",
            &format!("retire s/{name} --override model --yes"),
        );
    }

    /// Retires the older revision at `index` among those still served. `index` wraps around.
    fn retire_revision(&mut self, index: usize) {
        let revisions = self.project.run_cli_json("revisions s", 0)["revisions"].take();
        let older_revisions = get_array(&revisions)
            .iter()
            .filter(|revision| revision["status"] == "served");
        if let Some(revision) = older_revisions.cycle().nth(index) {
            let digest = get_string(&revision["revision"]);
            self.run_command(
                "retire a revision",
                &format!("retire s@{digest} --override model --yes"),
            );
        }
    }

    fn start_rollout(&mut self, release: Release) {
        self.candidate.deploy(release);
        self.releases.push(release);
        self.run_command(
            "adapt",
            &format!("adapt s --from {} --yes", self.candidate.get_url()),
        );
        self.run_command(
            "start a rollout",
            &format!("rollout start s --consumer {PRIVILEGED_CALLER} --percent 50"),
        );
    }

    fn transition_rollout(&mut self, event: &'static str, command_line: &str) {
        if self.run_command(event, command_line) {
            sleep(ROLLOUT_DELAY);
        }
    }
}
