-- The move from format 1 to format 2, as both databases read it. The rest is in upgrade_DIALECT.sql.

-- name: create_meta
INSERT INTO journal.meta (app, journal_id) VALUES ($1, $2);

-- name: live_holders
SELECT DISTINCT holder FROM journal.leases WHERE holder IS NOT NULL AND expires_ms > journal.now_ms() ORDER BY 1;

-- name: begin
INSERT INTO journal.upgrade_1 (total, last_old_session)
SELECT (SELECT count(*) FROM journal.commands_1), coalesce((SELECT max(number) FROM journal.sessions), 0);

-- name: position
SELECT total, copied, last_old_session, tally_ms, tally, keys_read, untallied_after FROM journal.upgrade_1;

-- name: save_position
UPDATE journal.upgrade_1 SET total = $1, copied = $2, last_old_session = $3, tally_ms = $4, tally = $5, keys_read = $6,
    untallied_after = $7;

-- name: tallies
-- From a given one on, by time, until those after the first have $3 keys.
SELECT t.at_ms, t.id, t.partition, t.kind, t.disposition, t.keys FROM (
    SELECT id, sum(count) OVER (ORDER BY at_ms, id) - count - first_value(count) OVER (ORDER BY at_ms, id) AS before
    FROM (
        SELECT at_ms, id, count FROM journal.tallies_1 WHERE at_ms >= $1 AND (at_ms > $1 OR id >= $2)
        ORDER BY at_ms, id LIMIT $3
    ) AS head
) AS counted JOIN journal.tallies_1 t ON t.id = counted.id WHERE counted.before < $3 ORDER BY t.at_ms, t.id;

-- name: command_keys
SELECT CAST(c.key AS text) FROM journal.commands_1 c WHERE c.key > $1 ORDER BY c.key LIMIT $2;

-- name: sessions
SELECT session_id, number, partition FROM journal.sessions WHERE session_id IN ({});

-- name: sessions_after
SELECT session_id, number FROM journal.sessions WHERE session_id > $1 ORDER BY session_id LIMIT $2;

-- name: sequence_floor
SELECT sequence_floor FROM journal.meta;

-- name: recreate_session
INSERT INTO journal.sessions AS s (session_id, partition, sequence, touched_ms, state) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (session_id) DO UPDATE SET partition = excluded.partition,
    sequence = CASE WHEN excluded.sequence > s.sequence THEN excluded.sequence ELSE s.sequence END,
    touched_ms = CASE WHEN excluded.touched_ms > s.touched_ms THEN excluded.touched_ms ELSE s.touched_ms END;

-- name: now
SELECT journal.now_ms();

-- name: last_block
SELECT id, at_ms FROM journal.blocks WHERE id >= $1 AND id < $2 ORDER BY id DESC LIMIT 1;

-- name: add_block
INSERT INTO journal.blocks (id, at_ms, kind, disposition, count, names, body) VALUES ($1, $2, $3, $4, $5, $6, $7);

-- name: add_damaged
INSERT INTO journal.damaged_1 (key, place) VALUES ($1, $2);

-- name: damaged_among
SELECT key FROM journal.damaged_1 WHERE key IN ({});

-- name: damaged
SELECT key, place FROM journal.damaged_1 ORDER BY key LIMIT $1;

-- name: remove_damaged
DELETE FROM journal.damaged_1 WHERE key = $1;

-- name: outbox
-- The first rows, of which the first is given whatever its size.
SELECT o.partition, o.epoch, o.number, o.count, o.messages FROM (
    SELECT partition, epoch, number, sum(size) OVER (ORDER BY partition, epoch, number) - size AS before FROM (
        SELECT partition, epoch, number, length(messages) AS size FROM journal.outbox_1
        ORDER BY partition, epoch, number LIMIT $1
    ) AS head
) AS sized JOIN journal.outbox_1 o USING (partition, epoch, number) WHERE sized.before < $2;

-- name: add_commit
-- With no watermark in its epoch, all of its messages count as unpublished.
INSERT INTO journal.commits (partition, epoch, number, count, outgoing) VALUES ($1, $2, $3, $4, $5);

-- name: remove_outbox_row
DELETE FROM journal.outbox_1 WHERE partition = $1 AND epoch = $2 AND number = $3;

-- name: finish
DROP TABLE journal.commands_1;
DROP TABLE journal.tallies_1;
DROP TABLE journal.outbox_1;
DROP TABLE journal.damaged_1;
DROP TABLE journal.upgrade_1;
