-- What a worker asks of either database.

-- name: meta
SELECT app, journal_id FROM journal.meta;

-- name: leases
SELECT partition, epoch, holder, expires_ms - journal.now_ms(),
    coalesce((SELECT max(number) FROM journal.commits c WHERE c.partition = p.partition AND c.epoch = p.epoch), 0)
FROM journal.partitions p ORDER BY 1;

-- name: add_partition
INSERT INTO journal.partitions (partition) VALUES ($1) ON CONFLICT DO NOTHING;

-- name: acquire
-- Its own name on the lease means that the reply to an earlier try was lost.
UPDATE journal.partitions SET epoch = epoch + 1, holder = $2, expires_ms = journal.now_ms() + $3,
    crashes = crashes + CASE WHEN holder <> $2 THEN 1 ELSE 0 END
WHERE partition = $1 AND (holder = $2 OR expires_ms + $4 <= journal.now_ms())
RETURNING partition, epoch, crashes;

-- name: renew
UPDATE journal.partitions SET expires_ms = journal.now_ms() + $2
WHERE holder = $1 AND partition IN ({}) RETURNING partition, epoch;

-- name: release
UPDATE journal.partitions SET holder = NULL, expires_ms = journal.now_ms()
WHERE partition = $1 AND epoch = $2 AND holder IS NOT NULL;

-- name: mark_steady
UPDATE journal.partitions SET crashes = 0 WHERE partition = $1 AND epoch = $2;

-- name: followed_a_crash
SELECT 1 FROM journal.fences WHERE partition = $1 AND epoch = $2 AND after_crash;

-- name: holder_outside
SELECT 1 FROM journal.fences WHERE substr(holder, 1, length($1)) <> $1 LIMIT 1;

-- name: home
SELECT partition FROM journal.sessions WHERE session_id = $1;

-- name: numbers
SELECT session_id, number FROM journal.sessions WHERE session_id IN ({});

-- name: sequences
SELECT session_id, sequence FROM journal.sessions WHERE session_id IN ({});

-- name: last_block
SELECT max(id) FROM journal.blocks WHERE id >= $1 AND id < $2;

-- name: blocks
SELECT count, body FROM journal.blocks WHERE id BETWEEN $1 AND $2 ORDER BY id;

-- name: standing_commits
-- With the watermark of each one's epoch, which is in the latest of its group commits.
SELECT epoch, number, CASE WHEN number > coalesce((
    SELECT published FROM journal.commits latest
    WHERE latest.partition = c.partition AND latest.epoch = c.epoch AND published IS NOT NULL
    ORDER BY number DESC LIMIT 1
), 0) THEN count ELSE 0 END
FROM journal.commits c WHERE partition = $1 AND epoch < $2 ORDER BY epoch, number;

-- name: commit_contents
SELECT first_block, last_block, outgoing FROM journal.commits WHERE partition = $1 AND epoch = $2 AND number = $3;

-- name: prefixes
SELECT prefixes FROM journal.commits WHERE partition = $1 AND prefixes IS NOT NULL;

-- name: void_commit
INSERT INTO journal.commits (partition, epoch, number, count) VALUES ($1, $2, $3, 0) ON CONFLICT DO NOTHING;

-- name: due
SELECT due_ms, session_id FROM journal.pending
WHERE partition = $1 AND due_ms IS NOT NULL AND (due_ms, session_id) > ($2, $3)
ORDER BY due_ms, session_id LIMIT $4;

-- name: parked
SELECT key, body FROM (
    SELECT key, body, sum(length(body)) OVER (ORDER BY key) - length(body) AS size_before FROM (
        SELECT key, body FROM journal.pending WHERE session_id = $1 AND kind = 'parked' AND key > $2
        ORDER BY key LIMIT $3
    ) AS head
) AS sized WHERE size_before < $4 ORDER BY key;

-- name: first_effect
SELECT min(sequence) FROM journal.events WHERE session_id = $1 AND cause = $2 AND is_effect;

-- name: history
SELECT entry FROM journal.history WHERE session_id = $1 ORDER BY sequence DESC LIMIT $2;

-- name: file_request
INSERT INTO journal.requests (partition, body) VALUES ($1, $2) RETURNING id;

-- name: requests
SELECT id, partition, body FROM journal.requests
WHERE partition IN (SELECT partition FROM journal.partitions WHERE holder = $1) ORDER BY id LIMIT $2;

-- name: unsettled_partitions
SELECT partition FROM journal.pending WHERE partition >= 0 AND kind = 'attempt'
UNION SELECT partition FROM journal.pending
    WHERE partition >= 0 AND kind IN ('doubt', 'hold') AND due_ms BETWEEN 1 AND $1
UNION SELECT partition FROM journal.requests
UNION SELECT partition FROM journal.commits WHERE count > 0 OR prefixes IS NOT NULL;
