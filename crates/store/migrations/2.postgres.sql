-- TRUNCATE empties `receipts` and leaves the counters, so the markers alone would miss the loss.
CREATE FUNCTION record_lost_receipts() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE %I.store_identity SET has_lost_receipts = 1', TG_TABLE_SCHEMA);
    RETURN NULL;
END
$$;
CREATE TRIGGER receipts_truncated AFTER TRUNCATE ON receipts EXECUTE FUNCTION record_lost_receipts();
