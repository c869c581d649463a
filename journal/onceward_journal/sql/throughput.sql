-- How many commands were settled in each step of time.

-- name: sample
-- One step's first or last blocks, by partition and disposition. One statement joins those of all steps.
SELECT {step}, id >> 40, disposition, sum(count), count(*), min(id), max(id) FROM (
    SELECT id, disposition, count FROM journal.blocks WHERE at_ms >= {start} AND at_ms < {end}
    ORDER BY at_ms {direction}, id {direction} LIMIT {limit}
) AS sample GROUP BY 2, 3;

-- name: unusual
SELECT (at_ms - $1) / $3, sum(count), count(*) FROM (
    SELECT at_ms, count FROM journal.blocks
    WHERE disposition = $4 AND disposition <> 'applied' AND at_ms >= $1 AND at_ms < $2
    ORDER BY at_ms DESC LIMIT $5
) AS latest GROUP BY 1;
