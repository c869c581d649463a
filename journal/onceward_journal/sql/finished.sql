-- How operators find finished commands.

-- name: newest
SELECT at_ms, id, count FROM journal.blocks
WHERE at_ms >= $1 AND at_ms <= $2 AND (at_ms < $2 OR id < $3) {filters}
ORDER BY at_ms DESC, id DESC LIMIT $4;

-- name: with_kind
AND kind = {};

-- name: with_disposition
AND disposition = {};

-- name: not_applied
-- Said as a constant, since that is how a planner knows that the partial index fits.
AND disposition <> 'applied';

-- name: places
SELECT place FROM journal.keys WHERE key BETWEEN $1 AND $2 AND place < $3 ORDER BY place DESC LIMIT $4;

-- name: bodies
SELECT id, at_ms, body FROM journal.blocks WHERE id IN ({});

-- name: stretch_start
SELECT at_ms FROM journal.blocks WHERE at_ms < $1 ORDER BY at_ms DESC LIMIT 1 OFFSET $2;

-- name: count_between
SELECT sum(count) FROM journal.blocks WHERE at_ms >= $1 AND at_ms < $2;

-- name: naming
SELECT id, count, names FROM journal.blocks
WHERE at_ms >= $1 AND at_ms < $2 AND ({position}(names, $3) > 0 OR {position}(names, $4) > 0)
ORDER BY at_ms DESC, id DESC;
