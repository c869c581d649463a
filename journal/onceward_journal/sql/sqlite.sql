-- What only SQLite's driver runs. PostgreSQL does the same in the functions of its migrations.

-- name: has_table
SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?1;

-- name: version
PRAGMA user_version;

-- name: record_migration
PRAGMA user_version = {number};

-- name: settings
SELECT (SELECT * FROM pragma_busy_timeout), (SELECT * FROM pragma_secure_delete);

-- name: begin_exclusive
-- Nothing can cut a wait for the lock short. Overwriting a dropped table would put all of it in the log.
PRAGMA busy_timeout = 1000;
PRAGMA secure_delete = FAST;
BEGIN IMMEDIATE;

-- name: restore_settings
PRAGMA busy_timeout = {busy_timeout};
PRAGMA secure_delete = {secure_delete};

-- name: find
SELECT (SELECT body FROM blocks WHERE id = place >> 6), group_concat(key || ' ' || (place & 63), ' ')
FROM keys WHERE key IN (SELECT value FROM json_each(?1)) GROUP BY place >> 6;

-- name: give_home
INSERT INTO sessions (session_id, partition, sequence, touched_ms, state)
SELECT ?1, ?2, (SELECT sequence_floor FROM meta), now_ms(), x'' FROM grants
WHERE partition = ?2 AND epoch = ?3 AND NOT EXISTS (SELECT 1 FROM sessions WHERE session_id = ?1);

-- name: load
SELECT session_id, NULL, NULL, state, sequence, number, partition, 0 FROM sessions WHERE session_id = ?1
UNION ALL
SELECT session_id, kind, key, body, due_ms, since_ms, partition, holds
FROM pending WHERE session_id = ?1 AND kind <> 'parked';

-- name: obstacle
SELECT CASE
    WHEN NOT EXISTS (SELECT 1 FROM grants WHERE partition = ?1 AND epoch = ?2) THEN 'fenced'
    WHEN EXISTS (
        SELECT 1 FROM commits WHERE partition = ?1 AND epoch = ?2 AND number >= ?3 AND published IS NOT NULL
    ) THEN 'written'
END;

-- name: has_commit
SELECT 1 FROM commits WHERE partition = ?1 AND epoch = ?2 AND number = ?3;

-- From here on, each is run for every row of the field of `Writes` that it is named after.
-- SQLite wants every statement to use the row's last value.

-- name: commits
INSERT INTO commits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?);

-- name: blocks
INSERT INTO blocks SELECT ?1, now_ms(), ?2, ?3, ?4, ?5, ?6 WHERE ?7 IS NOT NULL;
INSERT INTO keys SELECT value, ?1 * 64 + key FROM json_each('["' || replace(?7, ' ', '","') || '"]');

-- name: sessions
UPDATE sessions SET sequence = ?2, state = coalesce(?3, state), touched_ms = now_ms() WHERE session_id = ?1;

-- name: added
REPLACE INTO pending VALUES (?, ?, ?, ?, ?, ?, ?, ?);

-- name: removed
DELETE FROM pending WHERE session_id = ? AND kind = ? AND key = ?;

-- name: events
INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, now_ms());

-- name: history
INSERT INTO history VALUES (?, ?, ?);

-- name: forgotten
DELETE FROM events WHERE session_id = ? AND sequence <= ?;
DELETE FROM history WHERE session_id = ? AND sequence <= ?;

-- name: spent
DELETE FROM commits WHERE partition = ? AND epoch = ? AND number = ?;

-- name: requests_done
DELETE FROM requests WHERE id = ?;

-- name: expired_blocks
DELETE FROM blocks WHERE id = ?1 AND ?2 IS NOT NULL;
DELETE FROM keys WHERE key IN (SELECT value FROM json_each('["' || replace(?2, ' ', '","') || '"]'));

-- name: expired_events
DELETE FROM events WHERE session_id = ? AND sequence = ?;

-- name: expired_sessions
-- The floor may rise for a session that then stays, which does no harm.
UPDATE meta SET sequence_floor = max(sequence_floor, coalesce((
    SELECT sequence FROM sessions WHERE session_id = ?1 AND partition = ?2 AND touched_ms < ?3 AND state = x''
), 0));
DELETE FROM sessions WHERE session_id = ?1 AND partition = ?2 AND touched_ms < ?3 AND state = x''
    AND NOT EXISTS (SELECT 1 FROM pending WHERE session_id = ?1)
    AND NOT EXISTS (SELECT 1 FROM history WHERE session_id = ?1)
    AND NOT EXISTS (
        SELECT 1 FROM keys WHERE key BETWEEN printf('%08x-%04x-', number >> 16, number & 65535)
            AND printf('%08x-%04x.', number >> 16, number & 65535)
    );
