-- What the verifier reads.

-- name: command_count
SELECT sum(count) FROM journal.blocks;

-- name: first_block
SELECT min(id) FROM journal.blocks WHERE id >= $1;

-- name: block_sizes
SELECT id, count, length(body) FROM journal.blocks WHERE id >= $1 AND id < $2 ORDER BY id LIMIT $3;

-- name: blocks
SELECT id, at_ms, kind, disposition, count, names, body FROM journal.blocks WHERE id BETWEEN $1 AND $2 ORDER BY id;

-- name: block_times
SELECT id, at_ms FROM journal.blocks WHERE id IN ({});

-- name: keys
SELECT CAST(k.key AS text), place FROM journal.keys k WHERE k.key > $1 ORDER BY k.key LIMIT $2;

-- name: places
SELECT CAST(k.key AS text), place FROM journal.keys k WHERE k.key IN ({});

-- name: targets
SELECT CAST(k.key AS text), k.place, b.count, b.body
FROM journal.keys k LEFT JOIN journal.blocks b ON b.id = k.place >> 6 WHERE k.key IN ({});

-- name: fences
SELECT partition, epoch FROM journal.fences;

-- name: first_sequence
SELECT sequence_floor FROM journal.meta;

-- name: homes
SELECT session_id, partition, sequence FROM journal.sessions WHERE session_id IN ({});

-- name: event_spans
SELECT session_id, partition, epoch, min(sequence), max(sequence) FROM journal.events
WHERE session_id IN ({}) GROUP BY 1, 2, 3;

-- name: first_effects
SELECT cause, min(sequence) FROM journal.events WHERE session_id = $1 AND is_effect AND cause IN ({}) GROUP BY cause;

-- name: events
SELECT session_id, sequence, partition, epoch FROM journal.events
WHERE (session_id, sequence) > ($1, $2) ORDER BY session_id, sequence LIMIT $3;

-- name: open_attempts
SELECT since_ms, session_id, key, kind, partition, body, due_ms, holds FROM journal.pending
WHERE (session_id, kind, key) > ($1, $2, $3) AND kind IN ('attempt', 'retry', 'doubt', 'unreadable')
ORDER BY session_id, kind, key LIMIT $4;
