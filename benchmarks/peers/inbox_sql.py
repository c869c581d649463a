"""The inbox pattern: a row for each command seen, written in the transaction of its effect."""

SCHEMA = """
CREATE TABLE inbox (
    session_id text COLLATE "C", command_id text COLLATE "C", result bigint NOT NULL,
    PRIMARY KEY (session_id, command_id)
);
CREATE TABLE counters (session_id text COLLATE "C" PRIMARY KEY, value bigint NOT NULL) WITH (fillfactor = 50);
"""

# Plans are cached while the tables are empty, and a scan chosen then would get slower with every command.
PLANNER = {"enable_seqscan": "off", "enable_hashjoin": "off", "enable_mergejoin": "off", "jit": "off"}

_DEDUPE_AND_COUNT = """
WITH seen AS (
    SELECT result FROM inbox WHERE session_id = $1 AND command_id = $2
), counted AS (
    INSERT INTO counters SELECT $1, 1 WHERE NOT EXISTS (SELECT FROM seen)
    ON CONFLICT (session_id) DO UPDATE SET value = counters.value + 1
    RETURNING value
), recorded AS (
    INSERT INTO inbox SELECT $1, $2, value FROM counted
)"""
_OUTCOME = "SELECT result, true FROM seen UNION ALL SELECT value, false FROM counted"

# Each is one statement, and so one round trip. They return (result, duplicate).
APPLY_ONE = f"{_DEDUPE_AND_COUNT} {_OUTCOME}"
APPLY_ONE_WITH_NOTE = f"{_DEDUPE_AND_COUNT}, noted AS (INSERT INTO notes SELECT $2, $3 FROM counted) {_OUTCOME}"

INSERT_NOTE = "INSERT INTO notes VALUES ($1, $2)"

FIND_SEEN = """
SELECT session_id, command_id, result
FROM unnest($1::text[], $2::text[]) AS wanted (session_id, command_id)
JOIN inbox USING (session_id, command_id)
"""

LOCK_COUNTERS = "SELECT session_id, value FROM counters WHERE session_id = ANY($1::text[]) FOR UPDATE"

SAVE_COUNTERS = """
INSERT INTO counters SELECT * FROM unnest($1::text[], $2::bigint[])
ON CONFLICT (session_id) DO UPDATE SET value = excluded.value
"""
