-- What only PostgreSQL's driver runs.

-- name: has_schema
SELECT 1 FROM pg_namespace WHERE nspname = $1::text::name;

-- name: has_table
SELECT 1 FROM pg_tables WHERE schemaname = $1::text::name AND tablename = $2;

-- name: version
SELECT count(*) FROM journal.migrations;

-- name: begin_exclusive
-- Each statement must see all that was committed before it had its lock. Others queue behind a lock that is waited
-- for, so the wait is short. The idle limit ends the turn of a process that is frozen.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = '30s';
-- Otherwise a long statement keeps the lock after its process has died. Not every system can check.
DO $$
BEGIN
    SET LOCAL client_connection_check_interval = '1s';
EXCEPTION WHEN invalid_parameter_value THEN
    NULL;
END $$;

-- name: lock_journal
SELECT pg_advisory_xact_lock(hashtextextended($1, 0));

-- name: commit_exclusive
SELECT journal.make_durable();
COMMIT;

-- name: create_schema
CREATE SCHEMA {schema};

-- name: create_migrations
CREATE TABLE IF NOT EXISTS journal.migrations (number integer PRIMARY KEY);

-- name: record_migration
INSERT INTO journal.migrations VALUES ($1);

-- name: find
SELECT * FROM journal.find_blocks($1);

-- name: load
SELECT * FROM journal.load_sessions($1, $2, $3);

-- name: columns
-- Those of journal.writes. They name no type of ours, which a role that a handler has set may not be allowed to see.
$1::integer[], $2::bigint[], $3::bigint[], $4::bigint[], $5::integer[],
    $6::bigint[], $7::bigint[], $8::bytea[], $9::bytea[],
    $10::integer[], $11::bigint[], $12::bigint[],
    $13::bigint[], $14::text[], $15::text[], $16::integer[], $17::bytea[],
    $18::bytea[], $19::text[],
    $20::bytea[], $21::bigint[], $22::bytea[],
    $23::bytea[], $24::text[], $25::text[], $26::integer[], $27::bytea[],
    $28::bigint[], $29::boolean[], $30::bigint[],
    $31::bytea[], $32::text[], $33::text[],
    $34::bytea[], $35::bigint[], $36::integer[], $37::bigint[],
    $38::text[], $39::boolean[], $40::bytea[],
    $41::bytea[], $42::bigint[], $43::bytea[],
    $44::bytea[], $45::bigint[],
    $46::integer[], $47::bigint[], $48::bigint[],
    $49::bigint[],
    $50::bigint[], $51::text[],
    $52::bytea[], $53::bigint[],
    $54::bytea[], $55::integer[], $56::bigint[];

-- name: commit_group
SELECT * FROM journal.commit_group(ROW({columns}));

-- name: begin_own
-- A held cursor is run at COMMIT, and this one fails: so a handler cannot commit without its disposition.
BEGIN {modes};
SET LOCAL idle_in_transaction_session_timeout = {idle_ms};
DECLARE onceward_guard CURSOR WITH HOLD FOR
SELECT ('a handler may not COMMIT; Onceward does that ' || pg_backend_pid())::integer;

-- name: has_written_nothing
SELECT pg_current_xact_id_if_assigned() IS NULL;

-- name: set_writes
SELECT pg_catalog.set_config('onceward.writes', $1, true) IS NULL;

-- name: declare_writes
DECLARE onceward_writes CURSOR FOR SELECT {columns};

-- name: commit_own
-- Deferred triggers run first, under the handler's own role.
CLOSE onceward_guard;
SET CONSTRAINTS ALL IMMEDIATE;
SET LOCAL ROLE NONE;
SELECT journal.commit_own({has_more});
CLOSE ALL;
COMMIT AND CHAIN;
{reset};

-- name: roll_back
ROLLBACK AND CHAIN;
{reset};

-- name: reset
-- All that a handler can leave on its session. It follows AND CHAIN, since a pooler gives the session to another
-- client as soon as no transaction is open.
SET SESSION AUTHORIZATION DEFAULT;
RESET ROLE;
RESET ALL;
UNLISTEN *;
DISCARD TEMP;
DISCARD SEQUENCES;
SELECT pg_advisory_unlock_all();
COMMIT;
