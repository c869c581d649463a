-- Format 2. Finished commands lie in compressed blocks, and the rows that every commit touches are never updated,
-- so an open snapshot, such as a backup's, leaves no long chains of old versions to walk.
-- The tables that end in _1 serve the upgrade from format 1 (see upgrade/steps.py), whose last step drops them.

DROP FUNCTION journal.commit_batches, journal.claim_sessions, journal.find_commands;
DROP FUNCTION journal.record_fence CASCADE;
DROP TYPE journal.lease_key, journal.claim, journal.tally, journal.session_write, journal.session_point,
    journal.debt_key, journal.event_write;
DROP TABLE journal.progress;

-- Under their new names, no statement of a format 1 worker finds them.
ALTER TABLE journal.leases RENAME TO partitions;
ALTER TABLE journal.debts RENAME TO pending;
ALTER TABLE journal.floors RENAME TO start_offsets;
ALTER TABLE journal.commands RENAME TO commands_1;
ALTER TABLE journal.tallies RENAME TO tallies_1;
ALTER TABLE journal.outbox RENAME TO outbox_1;

-- The upgrade takes each lease and lets it go, so this fence says whether the old release's last epoch ended in a
-- crash. It is named after that epoch's holder, since `onceward dev` tells by the names whose journal this is.
INSERT INTO journal.fences
SELECT partition, epoch + 1,
    coalesce((SELECT holder FROM journal.fences f WHERE f.partition = p.partition AND f.epoch = p.epoch), '')
        || ' (upgrade)',
    journal.now_ms(), holder IS NOT NULL
FROM journal.partitions p WHERE epoch > 0;
UPDATE journal.partitions
SET epoch = epoch + 1, crashes = crashes + CASE WHEN holder IS NULL THEN 0 ELSE 1 END, holder = NULL WHERE epoch > 0;

-- How far the copying has come. While this table stands, nothing else uses the journal.
CREATE TABLE journal.upgrade_1 (
    total bigint NOT NULL,
    copied bigint NOT NULL DEFAULT 0,
    -- Sessions with a higher number had been pruned, and were made again for their last commands.
    last_old_session bigint NOT NULL,
    -- The next tally, by time and id, and how many of its keys are dealt with.
    tally_ms bigint NOT NULL DEFAULT -9223372036854775807,
    tally bigint NOT NULL DEFAULT 0,
    keys_read integer NOT NULL DEFAULT 0,
    -- Once the tallies are done, the key that the search for commands with none has reached.
    untallied_after text
);

-- Records that could not be read, by format 1's key. They are in blocks, and have yet to get their index keys.
CREATE TABLE journal.damaged_1 (key text PRIMARY KEY, place bigint NOT NULL);

-- The epoch that may write to each partition. A commit locks this row, which a takeover deletes and a renewal leaves be.
CREATE TABLE journal.grants (partition integer PRIMARY KEY, epoch bigint NOT NULL);

CREATE FUNCTION journal.record_grant() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM journal.make_durable();
    DELETE FROM journal.grants WHERE partition = NEW.partition;
    IF NEW.holder IS NOT NULL THEN
        INSERT INTO journal.grants VALUES (NEW.partition, NEW.epoch);
        INSERT INTO journal.fences
        VALUES (NEW.partition, NEW.epoch, NEW.holder, journal.now_ms(), OLD.holder IS NOT NULL);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER record_grant AFTER UPDATE OF holder ON journal.partitions
FOR EACH ROW EXECUTE FUNCTION journal.record_grant();

-- In order of birth. It leads the index keys of the session's commands, so its row must outlive them.
ALTER TABLE journal.sessions ADD COLUMN number bigint GENERATED ALWAYS AS IDENTITY;

-- Up to 64 finished commands of one commit, kind and disposition. The id is the partition times 2^40, plus a count.
CREATE TABLE journal.blocks (
    id bigint PRIMARY KEY,
    at_ms bigint NOT NULL,
    kind text NOT NULL,
    disposition text NOT NULL,
    count integer NOT NULL,
    -- Two bytes for each command id and each runtime id, which is enough to pass over most blocks in a search.
    names bytea NOT NULL,
    body bytea NOT NULL
);
ALTER TABLE journal.blocks ALTER body SET STORAGE EXTERNAL;
CREATE INDEX ON journal.blocks (at_ms);
CREATE INDEX ON journal.blocks (kind, at_ms);
CREATE INDEX ON journal.blocks (disposition, at_ms) WHERE disposition <> 'applied';

-- Its primary key is the last guard against a second disposition. A place is a block's id times 64, plus a slot.
CREATE TABLE journal.keys (key uuid PRIMARY KEY, place bigint NOT NULL);

-- One row for each commit, until its messages are published and its prefixes closed.
CREATE TABLE journal.commits (
    partition integer NOT NULL,
    epoch bigint NOT NULL,
    number bigint NOT NULL,
    -- The epoch's commits up to this number have nothing left to publish. Null in a handler's own transaction.
    published bigint,
    -- How many messages it has: an answer for each record in its blocks that names a source, and `outgoing`.
    count integer NOT NULL,
    first_block bigint,
    last_block bigint,
    outgoing bytea,
    prefixes bytea,
    PRIMARY KEY (partition, epoch, number)
) WITH (toast_tuple_target = 8160);

DO $$
BEGIN
    ALTER TABLE journal.commits ALTER outgoing SET COMPRESSION lz4, ALTER prefixes SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

-- The rows of a commit, as one array for each column.
CREATE TYPE journal.writes AS (
    partitions integer[], epochs bigint[], numbers bigint[], published bigint[], counts integer[],
    first_blocks bigint[], last_blocks bigint[], outgoing bytea[], prefixes bytea[],
    needed_partitions integer[], needed_epochs bigint[], needed_numbers bigint[],
    block_ids bigint[], block_kinds text[], block_dispositions text[], block_counts integer[], block_names bytea[],
    block_bodies bytea[], block_keys text[],
    session_ids bytea[], session_sequences bigint[], session_states bytea[],
    added_sessions bytea[], added_kinds text[], added_keys text[], added_partitions integer[], added_bodies bytea[],
    added_due bigint[], added_holds boolean[], added_since bigint[],
    removed_sessions bytea[], removed_kinds text[], removed_keys text[],
    event_sessions bytea[], event_sequences bigint[], event_partitions integer[], event_epochs bigint[],
    event_causes text[], event_effects boolean[], event_bodies bytea[],
    history_sessions bytea[], history_sequences bigint[], history_entries bytea[],
    forgotten_sessions bytea[], forgotten_sequences bigint[],
    spent_partitions integer[], spent_epochs bigint[], spent_numbers bigint[],
    requests_done bigint[],
    expired_blocks bigint[], expired_keys text[],
    expired_event_sessions bytea[], expired_event_sequences bigint[],
    expired_sessions bytea[], expired_homes integer[], expired_before bigint[]
);

-- The busy statements are functions, so that each is one round trip and its plan is pinned to the
-- indexes. A plan cached while the tables were small would otherwise scan them once they are large.

-- Gives each block that holds a wanted key, with those keys and their slots.
CREATE FUNCTION journal.find_blocks(wanted text) RETURNS TABLE (body bytea, found text)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
BEGIN
    RETURN QUERY SELECT (SELECT b.body FROM journal.blocks b WHERE b.id = hit.block), hit.found FROM (
        SELECT k.place >> 6 AS block, string_agg(k.key::text || ' ' || (k.place & 63), ' ') AS found
        FROM journal.keys k WHERE k.key = ANY (string_to_array(wanted, ' ')::uuid[]) GROUP BY 1
    ) hit;
END $$;

-- Gives a row for each session, with a null kind, and then one for each of its pending items.
CREATE FUNCTION journal.load_sessions(ids bytea[], homes integer[], epochs bigint[]) RETURNS TABLE (
    session_id bytea, kind text, key text, body bytea, sequence_or_due bigint, number_or_since bigint,
    partition integer, holds boolean
)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
#variable_conflict use_column
DECLARE
    at_ms bigint := journal.now_ms();
BEGIN
    WITH held AS MATERIALIZED (
        SELECT g.partition, g.epoch FROM journal.grants g
        WHERE (g.partition, g.epoch) IN (SELECT * FROM unnest(homes, epochs)) FOR KEY SHARE
    )
    INSERT INTO journal.sessions (session_id, partition, sequence, touched_ms, state)
    SELECT n.id, n.home, (SELECT sequence_floor FROM journal.meta), at_ms, ''
    FROM unnest(ids, homes, epochs) n (id, home, epoch)
    WHERE (n.home, n.epoch) IN (SELECT * FROM held)
        AND NOT EXISTS (SELECT FROM journal.sessions s WHERE s.session_id = n.id)
    ORDER BY n.id
    ON CONFLICT DO NOTHING;
    -- A home that is lost in a crash could be chosen anew after a forward has left for it.
    PERFORM journal.make_durable();

    RETURN QUERY
    SELECT s.session_id, NULL::text, NULL::text COLLATE "default", s.state, s.sequence, s.number, s.partition, false
    FROM unnest(ids) n (id) JOIN journal.sessions s ON s.session_id = n.id
    UNION ALL
    SELECT p.session_id, p.kind, p.key COLLATE "default", p.body, p.due_ms, p.since_ms, p.partition, p.holds
    FROM unnest(ids) n (id), LATERAL (
        SELECT * FROM journal.pending p WHERE p.session_id = n.id AND p.kind <> 'parked' OFFSET 0
    ) p;
END $$;

-- Writes the rows of commits whose grants the caller has locked.
CREATE FUNCTION journal.write_rows(w journal.writes) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    now_ms bigint := journal.now_ms();
    highest bigint;
BEGIN
    PERFORM journal.make_durable();
    IF w.partitions IS NOT NULL THEN
        INSERT INTO journal.commits
        SELECT unnest(w.partitions), unnest(w.epochs), unnest(w.numbers), unnest(w.published), unnest(w.counts),
            unnest(w.first_blocks), unnest(w.last_blocks), unnest(w.outgoing), unnest(w.prefixes);
    END IF;
    IF w.block_ids IS NOT NULL THEN
        INSERT INTO journal.blocks
        SELECT unnest(w.block_ids), now_ms, unnest(w.block_kinds), unnest(w.block_dispositions),
            unnest(w.block_counts), unnest(w.block_names), unnest(w.block_bodies);
        INSERT INTO journal.keys
        SELECT unnest(string_to_array(n.keys, ' ')::uuid[]), generate_series(n.id * 64, n.id * 64 + n.count - 1)
        FROM (SELECT unnest(w.block_ids) AS id, unnest(w.block_counts) AS count, unnest(w.block_keys) AS keys) n;
    END IF;
    IF w.session_ids IS NOT NULL THEN
        UPDATE journal.sessions s SET sequence = n.sequence, touched_ms = now_ms, state = coalesce(n.state, s.state)
        FROM (SELECT unnest(w.session_ids) AS id, unnest(w.session_sequences) AS sequence,
            unnest(w.session_states) AS state) n
        WHERE s.session_id = n.id;
    END IF;
    IF w.added_sessions IS NOT NULL THEN
        INSERT INTO journal.pending SELECT * FROM unnest(
            w.added_sessions, w.added_kinds, w.added_keys, w.added_partitions, w.added_bodies, w.added_due,
            w.added_holds, w.added_since
        ) ON CONFLICT (session_id, kind, key) DO UPDATE
        SET body = excluded.body, due_ms = excluded.due_ms, holds = excluded.holds, since_ms = excluded.since_ms;
    END IF;
    IF w.removed_sessions IS NOT NULL THEN
        DELETE FROM journal.pending p USING unnest(w.removed_sessions, w.removed_kinds, w.removed_keys) n (id, kind, key)
        WHERE p.session_id = n.id AND p.kind = n.kind AND p.key = n.key;
    END IF;
    IF w.event_sessions IS NOT NULL THEN
        INSERT INTO journal.events SELECT *, now_ms FROM unnest(
            w.event_sessions, w.event_sequences, w.event_partitions, w.event_epochs, w.event_causes, w.event_effects,
            w.event_bodies
        );
    END IF;
    IF w.history_sessions IS NOT NULL THEN
        INSERT INTO journal.history SELECT * FROM unnest(w.history_sessions, w.history_sequences, w.history_entries);
    END IF;
    IF w.forgotten_sessions IS NOT NULL THEN
        DELETE FROM journal.events e USING unnest(w.forgotten_sessions, w.forgotten_sequences) n (id, sequence)
        WHERE e.session_id = n.id AND e.sequence <= n.sequence;
        DELETE FROM journal.history h USING unnest(w.forgotten_sessions, w.forgotten_sequences) n (id, sequence)
        WHERE h.session_id = n.id AND h.sequence <= n.sequence;
    END IF;
    IF w.spent_partitions IS NOT NULL THEN
        DELETE FROM journal.commits c
        USING unnest(w.spent_partitions, w.spent_epochs, w.spent_numbers) n (partition, epoch, number)
        WHERE c.partition = n.partition AND c.epoch = n.epoch AND c.number = n.number;
    END IF;
    IF w.requests_done IS NOT NULL THEN
        DELETE FROM journal.requests r WHERE r.id = ANY (w.requests_done);
    END IF;
    IF w.expired_blocks IS NOT NULL THEN
        DELETE FROM journal.blocks b WHERE b.id = ANY (w.expired_blocks);
        DELETE FROM journal.keys k
        WHERE k.key = ANY (string_to_array(array_to_string(w.expired_keys, ' '), ' ')::uuid[]);
    END IF;
    IF w.expired_event_sessions IS NOT NULL THEN
        DELETE FROM journal.events e USING unnest(w.expired_event_sessions, w.expired_event_sequences) n (id, sequence)
        WHERE e.session_id = n.id AND e.sequence = n.sequence;
    END IF;
    IF w.expired_sessions IS NOT NULL THEN
        -- Were a session to go before its keys, a redelivery would look under a new number, and run again.
        WITH gone AS (
            DELETE FROM journal.sessions s
            USING unnest(w.expired_sessions, w.expired_homes, w.expired_before) n (id, home, before_ms)
            WHERE s.session_id = n.id AND s.partition = n.home AND s.touched_ms < n.before_ms AND s.state = ''
                AND NOT EXISTS (SELECT FROM journal.pending p WHERE p.session_id = s.session_id)
                AND NOT EXISTS (SELECT FROM journal.history h WHERE h.session_id = s.session_id)
                AND NOT EXISTS (
                    SELECT FROM journal.keys k
                    WHERE k.key BETWEEN rpad(lpad(to_hex(s.number), 12, '0'), 32, '0')::uuid
                        AND rpad(lpad(to_hex(s.number), 12, '0'), 32, 'f')::uuid
                )
            RETURNING s.sequence
        )
        SELECT max(gone.sequence) INTO highest FROM gone;
        UPDATE journal.meta SET sequence_floor = highest WHERE sequence_floor < highest;
    END IF;
END $$;

-- Writes every partition's commit, or else none and says what stands in the way of some.
-- So one whose reply was lost is safe to send again.
CREATE FUNCTION journal.commit_group(w journal.writes) RETURNS TABLE (partition integer, obstacle text)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    held integer[];
BEGIN
    -- This lock keeps out a takeover and an earlier try of the same commit, but not a handler's transaction.
    held := ARRAY(
        SELECT g.partition FROM unnest(w.partitions, w.epochs) n (partition, epoch)
        JOIN journal.grants g ON g.partition = n.partition AND g.epoch = n.epoch FOR NO KEY UPDATE OF g
    );
    RETURN QUERY SELECT * FROM (
        SELECT n.partition, CASE
            WHEN n.partition <> ALL (held) THEN 'fenced'
            WHEN EXISTS (
                SELECT FROM journal.commits c
                WHERE c.partition = n.partition AND c.epoch = n.epoch AND c.number >= n.number
                    AND c.published IS NOT NULL OFFSET 0
            ) THEN 'written'
            WHEN n.partition = ANY (ARRAY(
                SELECT d.partition
                FROM unnest(w.needed_partitions, w.needed_epochs, w.needed_numbers) d (partition, epoch, number)
                WHERE NOT EXISTS (
                    SELECT FROM journal.commits c
                    WHERE c.partition = d.partition AND c.epoch = d.epoch AND c.number = d.number OFFSET 0
                )
            )) THEN 'gap'
        END AS obstacle
        FROM unnest(w.partitions, w.epochs, w.numbers) n (partition, epoch, number) OFFSET 0
    ) judged WHERE judged.obstacle IS NOT NULL;
    IF NOT FOUND THEN
        PERFORM journal.write_rows(w);
    END IF;
END $$;

-- The last step of a handler's own transaction. Its values come through a setting and a cursor, so that this call and
-- the COMMIT can go in one message with none in its text, which the server logs. It raises rather than let that pass.
CREATE FUNCTION journal.commit_own(has_more boolean) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    -- The rows that every such commit has. Written singly, they take half the time that `write_rows` would.
    w text[] := string_to_array(current_setting('onceward.writes'), ' ', '-');
    own_partition integer := w[1];
    own_epoch bigint := w[2];
    needed bigint := w[6];
    block bigint := w[7];
    now_ms bigint := journal.now_ms();
    durability text := journal.make_durable();
BEGIN
    PERFORM FROM journal.grants g WHERE g.partition = own_partition AND g.epoch = own_epoch FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'fenced' USING ERRCODE = 'OW001';
    END IF;
    -- An older snapshot would not show the latest commit. There the next group commit finds any gap.
    INSERT INTO journal.commits (partition, epoch, number, count, first_block, last_block, outgoing)
    SELECT own_partition, own_epoch, w[3]::bigint, w[4]::integer, block, block, decode(w[5], 'hex')
    WHERE needed IS NULL OR current_setting('transaction_isolation') <> 'read committed' OR EXISTS (
        SELECT FROM journal.commits c WHERE c.partition = own_partition AND c.epoch = own_epoch AND c.number >= needed
    );
    IF NOT FOUND THEN
        RAISE 'gap' USING ERRCODE = 'OW001';
    END IF;
    INSERT INTO journal.blocks VALUES (block, now_ms, w[8], w[9], 1, decode(w[10], 'hex'), decode(w[11], 'hex'));
    INSERT INTO journal.keys VALUES (w[12]::uuid, block * 64);
    UPDATE journal.sessions s SET sequence = w[14]::bigint, touched_ms = now_ms,
        state = coalesce(decode(w[15], 'hex'), s.state)
    WHERE s.session_id = decode(w[13], 'hex');
    IF has_more THEN
        PERFORM journal.write_more();
    END IF;
END $$;

CREATE FUNCTION journal.write_more() RETURNS void LANGUAGE plpgsql
SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    given refcursor := 'onceward_writes';
    w journal.writes;
BEGIN
    FETCH given INTO w;
    PERFORM journal.write_rows(w);
END $$;
