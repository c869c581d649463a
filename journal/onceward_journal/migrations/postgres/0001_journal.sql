-- `journal.` stands for the app's own schema.
-- Ids are bytea, since they may hold NUL. Times are milliseconds since 1970.

CREATE FUNCTION journal.now_ms() RETURNS bigint LANGUAGE sql
RETURN (extract(epoch FROM clock_timestamp()) * 1000)::bigint;

-- The promises need durable commits, whatever the server's default. A stronger setting is kept.
CREATE FUNCTION journal.make_durable() RETURNS text LANGUAGE sql
RETURN CASE WHEN current_setting('synchronous_commit') = 'off'
    THEN set_config('synchronous_commit', 'on', true) END;

CREATE TABLE journal.meta (
    app text NOT NULL,
    journal_id text NOT NULL,
    -- New sessions start here, so that one that retention removed never repeats a sequence.
    sequence_floor bigint NOT NULL DEFAULT 0
);

CREATE TABLE journal.leases (
    partition integer PRIMARY KEY,
    epoch bigint NOT NULL DEFAULT 0,
    holder text,
    expires_ms bigint NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    -- With the epoch in a key, FOR KEY SHARE blocks a takeover but not a renewal.
    UNIQUE (partition, epoch)
);

CREATE TABLE journal.fences (
    partition integer NOT NULL,
    epoch bigint NOT NULL,
    holder text NOT NULL,
    at_ms bigint NOT NULL,
    after_crash boolean NOT NULL,
    PRIMARY KEY (partition, epoch)
);

-- The number of the last commit under each lease.
CREATE TABLE journal.progress (partition integer PRIMARY KEY, number bigint NOT NULL) WITH (fillfactor = 20);

CREATE FUNCTION journal.record_fence() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM journal.make_durable();
    INSERT INTO journal.fences
    VALUES (NEW.partition, NEW.epoch, NEW.holder, journal.now_ms(), OLD.holder IS NOT NULL);
    INSERT INTO journal.progress VALUES (NEW.partition, 0) ON CONFLICT (partition) DO UPDATE SET number = 0;
    RETURN NULL;
END $$;

CREATE TRIGGER record_fence AFTER UPDATE OF epoch ON journal.leases
FOR EACH ROW EXECUTE FUNCTION journal.record_fence();

CREATE TABLE journal.sessions (
    session_id bytea PRIMARY KEY,
    partition integer NOT NULL,
    sequence bigint NOT NULL,
    touched_ms bigint NOT NULL,
    state bytea NOT NULL
) WITH (fillfactor = 60);

CREATE TABLE journal.commands (key uuid PRIMARY KEY, sequence bigint NOT NULL, record bytea NOT NULL);

-- The commands that each commit settled. This spares `commands` an index by time and one by kind.
CREATE TABLE journal.tallies (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at_ms bigint NOT NULL,
    partition integer NOT NULL,
    kind text NOT NULL,
    disposition text NOT NULL,
    count integer NOT NULL,
    keys text NOT NULL
);
ALTER TABLE journal.tallies ALTER keys SET STORAGE EXTERNAL;
CREATE INDEX ON journal.tallies (at_ms);
CREATE INDEX ON journal.tallies (kind, at_ms);
CREATE INDEX ON journal.tallies (disposition, at_ms) WHERE disposition <> 'applied';

CREATE TABLE journal.debts (
    session_id bytea NOT NULL,
    kind text NOT NULL,
    key text COLLATE "C" NOT NULL,
    partition integer NOT NULL,
    body bytea NOT NULL,
    due_ms bigint,
    holds boolean NOT NULL,
    since_ms bigint NOT NULL,
    PRIMARY KEY (session_id, kind, key)
) WITH (fillfactor = 60);
CREATE INDEX ON journal.debts (partition, due_ms, session_id) WHERE due_ms IS NOT NULL;
-- Partial, so that the planner can never prefer it to the key when it looks for one debt.
CREATE INDEX ON journal.debts (kind, partition) WHERE partition >= 0;

-- One row for the events that were staged together, under the sequence of the last.
CREATE TABLE journal.events (
    session_id bytea NOT NULL,
    sequence bigint NOT NULL,
    partition integer NOT NULL,
    epoch bigint NOT NULL,
    cause text NOT NULL,
    is_effect boolean NOT NULL,
    body bytea NOT NULL,
    at_ms bigint NOT NULL,
    PRIMARY KEY (session_id, sequence)
);
CREATE INDEX ON journal.events (at_ms);

CREATE TABLE journal.history (
    session_id bytea NOT NULL,
    sequence bigint NOT NULL,
    entry bytea NOT NULL,
    PRIMARY KEY (session_id, sequence)
);

CREATE TABLE journal.outbox (
    partition integer NOT NULL,
    epoch bigint NOT NULL,
    number bigint NOT NULL,
    count integer NOT NULL,
    messages bytea NOT NULL,
    PRIMARY KEY (partition, epoch, number)
);

CREATE TABLE journal.requests (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    partition integer NOT NULL,
    body bytea NOT NULL
);

-- Where reading a foreign topic began.
CREATE TABLE journal.floors (
    topic text NOT NULL,
    partition integer NOT NULL,
    first_offset bigint NOT NULL,
    PRIMARY KEY (topic, partition)
);

DO $$
BEGIN
    ALTER TABLE journal.commands ALTER record SET COMPRESSION lz4;
    ALTER TABLE journal.sessions ALTER state SET COMPRESSION lz4;
    ALTER TABLE journal.debts ALTER body SET COMPRESSION lz4;
    ALTER TABLE journal.events ALTER body SET COMPRESSION lz4;
    ALTER TABLE journal.history ALTER entry SET COMPRESSION lz4;
    ALTER TABLE journal.outbox ALTER messages SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

CREATE TYPE journal.lease_key AS (partition integer, epoch bigint, number bigint);
CREATE TYPE journal.claim AS (session_id bytea, partition integer, epoch bigint);
CREATE TYPE journal.tally AS (partition integer, kind text, disposition text, count integer, keys text);
CREATE TYPE journal.session_write AS (session_id bytea, sequence bigint, state bytea);
CREATE TYPE journal.session_point AS (session_id bytea, sequence bigint);
CREATE TYPE journal.debt_key AS (session_id bytea, kind text, key text);
CREATE TYPE journal.event_write AS (
    session_id bytea, sequence bigint, partition integer, epoch bigint, cause text, is_effect boolean, body bytea
);

-- The busy statements are functions, so that each is one round trip and its plan is pinned to the
-- indexes. A plan cached while the tables were small would otherwise scan them once they are large.

CREATE FUNCTION journal.find_commands(wanted uuid[]) RETURNS TABLE (key text, sequence bigint, record bytea)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
BEGIN
    RETURN QUERY SELECT c.key::text, c.sequence, c.record FROM journal.commands c WHERE c.key = ANY (wanted);
END $$;

-- Gives a row for each session, with a null kind, and then one for each of its debts.
CREATE FUNCTION journal.claim_sessions(claims journal.claim[], at_ms bigint) RETURNS TABLE (
    session_id bytea, kind text, key text, partition integer, body bytea, number bigint, holds boolean,
    since_ms bigint
)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
#variable_conflict use_column
BEGIN
    WITH held AS MATERIALIZED (
        SELECT l.partition, l.epoch FROM journal.leases l
        WHERE (l.partition, l.epoch) IN (SELECT c.partition, c.epoch FROM unnest(claims) c)
            AND l.holder IS NOT NULL
        FOR KEY SHARE
    )
    INSERT INTO journal.sessions
    SELECT c.session_id, c.partition, (SELECT sequence_floor FROM journal.meta), claim_sessions.at_ms, ''
    FROM unnest(claims) c
    WHERE (c.partition, c.epoch) IN (SELECT * FROM held)
        AND NOT EXISTS (SELECT FROM journal.sessions s WHERE s.session_id = c.session_id)
    ORDER BY c.session_id
    ON CONFLICT DO NOTHING;
    -- A home that is lost in a crash could be claimed anew after a forward has left for it.
    PERFORM journal.make_durable();

    RETURN QUERY
    SELECT s.session_id, NULL::text, NULL::text COLLATE "default", s.partition, s.state, s.sequence, false, 0::bigint
    FROM unnest(claims) c JOIN journal.sessions s ON s.session_id = c.session_id
    UNION ALL
    SELECT d.session_id, d.kind, d.key COLLATE "default", d.partition, d.body, d.due_ms, d.holds, d.since_ms
    FROM unnest(claims) c, LATERAL (
        SELECT * FROM journal.debts d WHERE d.session_id = c.session_id AND d.kind <> 'parked' OFFSET 0
    ) d;
END $$;

-- Gives the last commit number of each lease that is still held, and writes only if all are held
-- and each commit is the next of its lease. So a commit whose reply was lost is safe to send again.
CREATE FUNCTION journal.commit_batches(
    at_ms bigint,
    leases journal.lease_key[],
    commands journal.commands[],
    tallies journal.tally[],
    sessions journal.session_write[],
    owed journal.debts[],
    discharged journal.debt_key[],
    events journal.event_write[],
    history journal.history[],
    forgotten journal.session_point[],
    outbox journal.outbox[],
    published journal.lease_key[],
    requests_done bigint[],
    expired_tallies bigint[],
    expired_commands uuid[],
    expired_events journal.session_point[],
    expired_sessions journal.session_point[]
) RETURNS SETOF journal.progress
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
#variable_conflict use_variable
DECLARE
    lease journal.lease_key;
    last journal.progress;
    writable integer := 0;
    highest bigint;
BEGIN
    FOREACH lease IN ARRAY leases LOOP
        PERFORM FROM journal.leases l
        WHERE l.partition = lease.partition AND l.epoch = lease.epoch AND l.holder IS NOT NULL FOR KEY SHARE;
        CONTINUE WHEN NOT FOUND;
        IF lease.number IS NULL THEN
            SELECT * INTO last FROM journal.progress p WHERE p.partition = lease.partition;
        ELSE
            SELECT * INTO last FROM journal.progress p WHERE p.partition = lease.partition FOR UPDATE;
        END IF;
        writable := writable + (lease.number IS NULL OR lease.number = last.number + 1)::integer;
        RETURN NEXT last;
    END LOOP;
    IF writable < cardinality(leases) THEN
        RETURN;
    END IF;

    PERFORM journal.make_durable();
    UPDATE journal.progress p SET number = n.number
    FROM unnest(leases) n WHERE p.partition = n.partition AND n.number IS NOT NULL;
    IF cardinality(commands) > 0 THEN
        INSERT INTO journal.commands SELECT * FROM unnest(commands);
        INSERT INTO journal.tallies (at_ms, partition, kind, disposition, count, keys)
        SELECT at_ms, n.* FROM unnest(tallies) n;
    END IF;
    IF cardinality(sessions) > 0 THEN
        UPDATE journal.sessions s SET sequence = n.sequence, touched_ms = at_ms, state = coalesce(n.state, s.state)
        FROM unnest(sessions) n WHERE s.session_id = n.session_id;
    END IF;
    IF cardinality(owed) > 0 THEN
        INSERT INTO journal.debts SELECT * FROM unnest(owed) ON CONFLICT (session_id, kind, key) DO UPDATE
        SET body = excluded.body, due_ms = excluded.due_ms, holds = excluded.holds, since_ms = excluded.since_ms;
    END IF;
    IF cardinality(discharged) > 0 THEN
        DELETE FROM journal.debts d USING unnest(discharged) n
        WHERE d.session_id = n.session_id AND d.kind = n.kind AND d.key = n.key;
    END IF;
    IF cardinality(events) > 0 THEN
        INSERT INTO journal.events SELECT n.*, at_ms FROM unnest(events) n;
    END IF;
    IF cardinality(history) > 0 THEN
        INSERT INTO journal.history SELECT * FROM unnest(history);
    END IF;
    IF cardinality(forgotten) > 0 THEN
        DELETE FROM journal.events e USING unnest(forgotten) n
        WHERE e.session_id = n.session_id AND e.sequence <= n.sequence;
        DELETE FROM journal.history h USING unnest(forgotten) n
        WHERE h.session_id = n.session_id AND h.sequence <= n.sequence;
    END IF;
    IF cardinality(outbox) > 0 THEN
        INSERT INTO journal.outbox SELECT * FROM unnest(outbox);
    END IF;
    IF cardinality(published) > 0 THEN
        DELETE FROM journal.outbox o USING unnest(published) n
        WHERE o.partition = n.partition AND o.epoch = n.epoch AND o.number = n.number;
    END IF;
    IF cardinality(requests_done) > 0 THEN
        DELETE FROM journal.requests r WHERE r.id = ANY (requests_done);
    END IF;
    IF cardinality(expired_tallies) + cardinality(expired_events) + cardinality(expired_sessions) > 0 THEN
        DELETE FROM journal.tallies t WHERE t.id = ANY (expired_tallies);
        DELETE FROM journal.commands c WHERE c.key = ANY (expired_commands);
        DELETE FROM journal.events e USING unnest(expired_events) n
        WHERE e.session_id = n.session_id AND e.sequence = n.sequence;
        -- Here a session's point is a time.
        WITH gone AS (
            DELETE FROM journal.sessions s USING unnest(expired_sessions) n
            WHERE s.session_id = n.session_id AND s.touched_ms < n.sequence AND s.state = ''
                AND NOT EXISTS (SELECT FROM journal.debts d WHERE d.session_id = s.session_id)
                AND NOT EXISTS (SELECT FROM journal.history h WHERE h.session_id = s.session_id)
            RETURNING s.sequence
        )
        SELECT max(gone.sequence) INTO highest FROM gone;
        UPDATE journal.meta SET sequence_floor = highest WHERE sequence_floor < highest;
    END IF;
END $$;
