-- What operators read of pending items and light prefixes. `partition >= 0` admits the partial index by kind.

-- name: prefixes
SELECT partition, epoch, number, prefixes FROM journal.commits
WHERE (partition, epoch, number) > ($1, $2, $3) AND prefixes IS NOT NULL ORDER BY partition, epoch, number LIMIT $4;

-- name: prefixes_of_session
SELECT s.partition, s.sequence, c.prefixes FROM journal.sessions s JOIN journal.commits c ON c.partition = s.partition
WHERE s.session_id = $1 AND {position}(c.prefixes, $1) > 0;

-- name: sequences
SELECT session_id, sequence FROM journal.sessions WHERE session_id IN ({});

-- name: counts
-- Running attempts come one by one, so that one that was just seen as a light prefix is not counted again.
SELECT kind, partition, count(*), NULL FROM journal.pending
WHERE partition >= 0 AND kind <> 'attempt' AND kind IN ({}) GROUP BY 1, 2
UNION ALL
SELECT kind, partition, 1, session_id FROM journal.pending WHERE partition >= 0 AND kind = 'attempt';

-- name: counts_of_session
SELECT kind, count(*) FROM journal.pending WHERE session_id = $1 GROUP BY 1;

-- name: totals
SELECT kind, count(*), min(since_ms) FROM journal.pending WHERE partition >= 0 AND kind IN ({}) GROUP BY kind;

-- name: of_kind
SELECT since_ms, session_id, key, kind, partition, body, due_ms, holds FROM journal.pending
WHERE partition >= 0 AND kind = $1 AND (since_ms, session_id, key) > ($2, $3, $4)
ORDER BY since_ms, session_id, key LIMIT $5;

-- name: of_session
SELECT since_ms, session_id, key, kind, partition, body, due_ms, holds FROM journal.pending
WHERE session_id = $1 AND kind IN ({});

-- name: sessions_mentioning
SELECT session_id FROM journal.pending
WHERE partition >= 0 AND kind IN ('attempt', 'retry', 'doubt')
    AND ({position}(body, $1) > 0 OR {position}(body, $2) > 0)
GROUP BY 1 ORDER BY max(since_ms) DESC, 1;

-- name: has_item
SELECT 1 FROM journal.pending WHERE session_id = $1 AND kind = $2 AND key = $3;

-- name: next_due
SELECT min(due_ms) FROM journal.pending WHERE due_ms > $1;
