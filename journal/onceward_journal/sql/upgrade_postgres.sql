-- PostgreSQL's part of the move from format 1 to format 2. Lists of keys come as JSON.

-- name: lock_leases
-- Every write of a format 1 worker needs this table. One that has locked another first may deadlock with the upgrade,
-- which then tries again.
LOCK TABLE journal.leases IN ACCESS EXCLUSIVE MODE;

-- name: prepare_to_copy
-- The tables fill faster than their statistics are gathered.
SET LOCAL jit = off;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;

-- name: commands
SELECT key::text, sequence, length(record), CASE WHEN length(record) <= $2::integer THEN record END
FROM journal.commands_1 WHERE key = ANY (ARRAY(SELECT json_array_elements_text($1::json)::uuid));

-- name: indexed
SELECT key::text FROM journal.keys WHERE key = ANY (ARRAY(SELECT json_array_elements_text($1::json)::uuid));

-- name: add_keys
INSERT INTO journal.keys SELECT key::uuid, value::bigint FROM json_each_text($1::json);

-- name: prepare_to_serve
ANALYZE journal.sessions, journal.blocks, journal.keys;
