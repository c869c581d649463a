-- What is asked of a journal as a whole.

-- name: server_settings
SELECT name, setting FROM pg_settings WHERE name IN (
    'fsync', 'full_page_writes', 'synchronous_commit', 'synchronous_standby_names', 'transaction_read_only'
)
UNION ALL SELECT 'standbys', count(*)::text FROM pg_stat_replication;

-- name: older_than
SELECT (SELECT sum(count) FROM journal.blocks WHERE at_ms < $1), (SELECT count(*) FROM journal.events WHERE at_ms < $1);

-- name: expire_leases
UPDATE journal.partitions SET expires_ms = 0;

-- name: drop_schema
DROP SCHEMA {schema} CASCADE;
