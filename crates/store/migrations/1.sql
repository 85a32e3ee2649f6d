-- Times count seconds since the Unix epoch, unless a comment gives another unit.

-- API keys.
CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    consumer TEXT NOT NULL,
    granted TEXT NOT NULL, -- JSON
    created BIGINT NOT NULL,
    revoked BIGINT
);

-- The dimensions of calls: everything that is logged except time and latency. The id is their hash.
CREATE TABLE shapes (
    id BIGINT PRIMARY KEY,
    server TEXT NOT NULL,
    consumer TEXT NOT NULL,
    key_id TEXT,
    method TEXT NOT NULL,
    name TEXT NOT NULL,
    revision TEXT NOT NULL, -- the revision against which the call was validated
    served TEXT NOT NULL, -- the revision that the upstream server had
    is_retry BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    arguments TEXT NOT NULL, -- JSON
    last_used BIGINT NOT NULL
);

-- Calls share a row if they have the same dimensions, the same second and nearly the same latency.
CREATE TABLE calls (
    time BIGINT NOT NULL,
    shape BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    total_micros BIGINT NOT NULL
);
CREATE INDEX calls_by_time ON calls (time);

-- The same calls by day, so that a query over months reads few rows.
CREATE TABLE days (
    day BIGINT NOT NULL,
    shape BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    PRIMARY KEY (day, shape)
);
CREATE INDEX days_by_shape ON days (shape, day, calls, latest);

-- The revision that each consumer last listed or called. The times are in milliseconds.
CREATE TABLE readings (
    server TEXT NOT NULL,
    consumer TEXT NOT NULL,
    revision TEXT NOT NULL,
    first_revision TEXT NOT NULL,
    first_seen BIGINT NOT NULL,
    seen BIGINT NOT NULL,
    PRIMARY KEY (server, consumer)
);

-- Gateway processes. One whose heartbeat (`seen`) stops without `ended` may have lost calls.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    server TEXT, -- NULL if the process serves all servers
    started BIGINT NOT NULL,
    seen BIGINT NOT NULL,
    ended BIGINT
);

-- Periods in which a gateway served calls without logging them.
CREATE TABLE gaps (
    run TEXT NOT NULL,
    started BIGINT NOT NULL,
    ended BIGINT NOT NULL,
    calls BIGINT NOT NULL
);

-- Differences between a locked revision and a live catalog that gateways have observed.
CREATE TABLE drift (
    server TEXT NOT NULL,
    revision TEXT NOT NULL,
    live TEXT NOT NULL,
    seen BIGINT NOT NULL,
    findings TEXT NOT NULL, -- JSON
    PRIMARY KEY (server, revision, live)
);

-- Idempotency records, and the writes that were sent to the candidate of a rollout.
CREATE TABLE receipts (
    id TEXT PRIMARY KEY, -- a digest of the tenant, the operation and the key
    attempt TEXT NOT NULL,
    run TEXT NOT NULL,
    server TEXT NOT NULL,
    rollout TEXT,
    intent TEXT NOT NULL, -- JSON
    state TEXT NOT NULL, -- pending, parked, abandoned or done
    started BIGINT NOT NULL,
    alive BIGINT NOT NULL, -- lease expiry in milliseconds; after it, an unfinished call is unknown
    outcome TEXT, -- JSON
    expires BIGINT, -- NULL until the state is done
    is_reported BIGINT NOT NULL -- whether an alert has reported the unknown outcome
);
CREATE INDEX unsettled_receipts ON receipts (run) WHERE state <> 'done';
CREATE INDEX ledgers ON receipts (rollout) WHERE rollout IS NOT NULL;

-- Sanitized calls for `replay`.
CREATE TABLE recordings (
    id TEXT PRIMARY KEY,
    server TEXT NOT NULL,
    seen BIGINT NOT NULL,
    recording TEXT NOT NULL -- JSON
);

CREATE TABLE rollouts (
    id TEXT PRIMARY KEY,
    server TEXT NOT NULL,
    number BIGINT NOT NULL,
    terms TEXT NOT NULL, -- JSON
    state TEXT NOT NULL, -- active, promoted, superseded, finished or rolled-back
    stage BIGINT NOT NULL,
    stage_started BIGINT NOT NULL,
    UNIQUE (server, number)
);
CREATE UNIQUE INDEX active_rollouts ON rollouts (server) WHERE state = 'active';

CREATE TABLE rollout_events (
    rollout TEXT NOT NULL,
    number BIGINT NOT NULL,
    time BIGINT NOT NULL,
    event TEXT NOT NULL, -- JSON
    PRIMARY KEY (rollout, number)
);

-- The counters from which the gates of a rollout are evaluated.
CREATE TABLE measures (
    rollout TEXT NOT NULL,
    stage BIGINT NOT NULL,
    arm BIGINT NOT NULL,
    consumer TEXT NOT NULL,
    tool TEXT NOT NULL,
    measure TEXT NOT NULL, -- JSON
    total BIGINT NOT NULL,
    PRIMARY KEY (rollout, stage, arm, consumer, tool, measure)
);

-- Sanitized results of the baseline and the candidate, for an operator to review.
CREATE TABLE pairs (
    rollout TEXT NOT NULL,
    slot BIGINT NOT NULL,
    pair TEXT NOT NULL, -- JSON
    PRIMARY KEY (rollout, slot)
);

-- The next four tables are rollups of the call log, for the dashboard and for alerts.
-- `hours` also counts the monitor's polls.
CREATE TABLE hours (
    server TEXT NOT NULL,
    hour BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    errors BIGINT NOT NULL,
    checks BIGINT NOT NULL,
    failed_checks BIGINT NOT NULL,
    check_micros BIGINT NOT NULL,
    PRIMARY KEY (server, hour)
);
CREATE INDEX hours_by_time ON hours (hour);

CREATE TABLE latencies (
    server TEXT NOT NULL,
    hour BIGINT NOT NULL,
    micros BIGINT NOT NULL, -- rounded down to three significant bits
    calls BIGINT NOT NULL,
    PRIMARY KEY (server, hour, micros)
);

CREATE TABLE callers (
    server TEXT NOT NULL,
    consumer TEXT NOT NULL,
    revision TEXT NOT NULL,
    calls BIGINT NOT NULL,
    errors BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    PRIMARY KEY (server, consumer, revision)
);

CREATE TABLE pulses (
    server TEXT NOT NULL,
    consumer TEXT NOT NULL,
    slot BIGINT NOT NULL, -- counts five-minute periods since the Unix epoch
    calls BIGINT NOT NULL,
    retries BIGINT NOT NULL,
    refusals BIGINT NOT NULL,
    defaults BIGINT NOT NULL,
    PRIMARY KEY (server, consumer, slot)
);
CREATE INDEX pulses_by_time ON pulses (slot);

-- The gateways that share the monitor's work.
CREATE TABLE monitors (
    id TEXT PRIMARY KEY,
    fleet TEXT NOT NULL, -- a digest of the names of the gateway's servers
    alive BIGINT NOT NULL -- heartbeat expiry in milliseconds
);

-- The monitor's state for each server. `watch`, and `summary` and `catalog` below, are JSON.
CREATE TABLE watches (
    server TEXT PRIMARY KEY,
    version BIGINT NOT NULL,
    watch TEXT NOT NULL
);

CREATE TABLE summaries (
    server TEXT NOT NULL,
    topic TEXT NOT NULL,
    summary TEXT NOT NULL,
    PRIMARY KEY (topic, server)
);

CREATE TABLE catalogs (
    server TEXT NOT NULL,
    digest TEXT NOT NULL,
    first_seen BIGINT NOT NULL,
    last_met BIGINT NOT NULL, -- when the server last changed to it
    catalog TEXT NOT NULL,
    PRIMARY KEY (server, digest)
);

CREATE TABLE events (
    id TEXT PRIMARY KEY,
    server TEXT NOT NULL,
    time BIGINT NOT NULL, -- in milliseconds
    subject TEXT, -- the key by which alerts are rate-limited; NULL if the event is not an alert
    event TEXT NOT NULL -- JSON
);
CREATE INDEX events_by_server ON events (server, time);
CREATE INDEX alerts_by_time ON events (time) WHERE subject IS NOT NULL;

-- The webhook messages of alerts.
CREATE TABLE outbox (
    event TEXT NOT NULL,
    target TEXT NOT NULL, -- a digest of the webhook, whose URL is a secret
    created BIGINT NOT NULL, -- in milliseconds, like `due`
    body TEXT NOT NULL,
    state TEXT NOT NULL, -- pending, delivered or failed
    attempts BIGINT NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (event, target)
);
CREATE INDEX pending_deliveries ON outbox (target, created) WHERE state = 'pending';
