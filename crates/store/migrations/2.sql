-- This migration only adds tables and indexes, so that a running gateway of the previous release
-- can still write.

-- Finds receipts by their idempotency key, whatever their tool was called when they were written.
CREATE TABLE receipt_lookups (
    digest TEXT NOT NULL,
    receipt TEXT NOT NULL,
    attempt TEXT NOT NULL, -- distinguishes this receipt from a later one with the same id
    PRIMARY KEY (digest, attempt)
);
CREATE INDEX receipts_by_expiry ON receipts (expires) WHERE expires IS NOT NULL;

-- At most one row, which the first keyed call writes.
CREATE TABLE store_identity (
    slot BIGINT PRIMARY KEY,
    id TEXT NOT NULL,
    accepted BIGINT NOT NULL, -- in milliseconds; the time of the last `store accept`, or 0
    has_lost_receipts BIGINT NOT NULL
);

-- The sum of the totals only grows, so a smaller sum shows an older copy of the store.
-- Gateways write different shards, so that they do not wait for each other.
CREATE TABLE claim_counters (
    shard BIGINT PRIMARY KEY,
    total BIGINT NOT NULL
);

-- When a gateway first served each server.
CREATE TABLE log_coverage (
    server TEXT PRIMARY KEY,
    started BIGINT NOT NULL
);
INSERT INTO log_coverage (server, started)
SELECT server, MIN(time) FROM (
    SELECT server, started AS time FROM runs WHERE server IS NOT NULL
    UNION ALL SELECT server, first_seen FROM catalogs
    UNION ALL SELECT server, MIN(latest) FROM shapes JOIN days ON shapes.id = days.shape GROUP BY server
) AS evidence GROUP BY server;
