-- What retention may delete.

-- name: oldest_blocks
-- No block goes while its commit stands, since its answers may have yet to be published.
SELECT id, at_ms, count FROM journal.blocks
WHERE id > $1 AND id < coalesce((SELECT min(first_block) FROM journal.commits WHERE partition = $2), $3)
ORDER BY id LIMIT $4;

-- name: bodies
SELECT id, count, body FROM journal.blocks WHERE id BETWEEN $1 AND $2;

-- name: keys_into
-- No index serves this, so it is only for a block that is too damaged to tell its keys.
SELECT CAST(key AS text) FROM journal.keys WHERE place >= $1 AND place < $2;

-- name: oldest_events
SELECT session_id, sequence FROM journal.events WHERE at_ms < $1 AND partition = $2 ORDER BY at_ms LIMIT $3;

-- name: sessions
SELECT session_id, partition, touched_ms < $2 AND length(state) = 0 FROM journal.sessions
WHERE session_id > $1 ORDER BY session_id LIMIT $3;

-- name: oldest_parked
SELECT session_id, (SELECT min(key) FROM journal.pending WHERE session_id = backlog.session_id AND kind = 'parked')
FROM journal.pending AS backlog WHERE kind = 'backlog' AND partition >= 0 AND partition = $1;
