-- SQLite's part of the move from format 1 to format 2. Lists of keys come as JSON.

-- name: lock_leases
-- The transaction has the whole file already.

-- name: prepare_to_copy
-- Its plans do not depend on statistics.

-- name: commands
SELECT key, sequence, length(record), CASE WHEN length(record) <= $2 THEN CAST(record AS BLOB) END
FROM commands_1 WHERE key IN (SELECT value FROM json_each($1));

-- name: indexed
SELECT key FROM keys WHERE key IN (SELECT value FROM json_each($1));

-- name: add_keys
INSERT INTO keys SELECT key, value FROM json_each($1);

-- name: prepare_to_serve
-- Nor do a worker's.
