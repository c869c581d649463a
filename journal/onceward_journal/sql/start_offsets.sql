-- Where an app began on each partition of a source topic.

-- name: topics
SELECT DISTINCT topic FROM journal.start_offsets ORDER BY 1;

-- name: read
SELECT partition, first_offset FROM journal.start_offsets WHERE topic = $1;

-- name: store
-- No ON CONFLICT: of two racing starts one must lose whole, even if it saw more partitions.
INSERT INTO journal.start_offsets (topic, partition, first_offset) VALUES {rows};
