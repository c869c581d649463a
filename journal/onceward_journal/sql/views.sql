-- What operators read of partitions, sessions and events.

-- name: now
SELECT journal.now_ms();

-- name: outbox_counts
-- An epoch's watermark is the highest that any of its group commits gives.
SELECT partition, sum(count) FROM (
    SELECT partition, number, count, max(published) OVER (PARTITION BY partition, epoch) AS watermark
    FROM journal.commits
) AS standing WHERE count > 0 AND number > coalesce(watermark, 0) GROUP BY 1;

-- name: request_counts
SELECT partition, count(*) FROM journal.requests GROUP BY 1;

-- name: requests
SELECT id, body FROM journal.requests ORDER BY id;

-- name: fences
SELECT partition, epoch, holder, at_ms, after_crash FROM journal.fences
WHERE partition = $1 AND epoch IN ({}) ORDER BY 2;

-- name: session
SELECT partition, sequence, touched_ms, state FROM journal.sessions WHERE session_id = $1;

-- name: sessions_between
SELECT session_id FROM journal.sessions WHERE session_id >= $1 AND session_id < $2 ORDER BY 1 LIMIT $3;

-- name: events_caused
SELECT epoch, at_ms, is_effect, body FROM journal.events
WHERE session_id = $1 AND sequence > $2 AND cause = $3 ORDER BY sequence LIMIT $4;
