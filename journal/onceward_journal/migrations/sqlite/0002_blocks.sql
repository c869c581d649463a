-- The same change as on PostgreSQL, whose migration explains it.

DROP TRIGGER record_fence;
DROP TABLE progress;

ALTER TABLE leases RENAME TO partitions;
ALTER TABLE debts RENAME TO pending;
ALTER TABLE floors RENAME TO start_offsets;
ALTER TABLE commands RENAME TO commands_1;
ALTER TABLE tallies RENAME TO tallies_1;
ALTER TABLE outbox RENAME TO outbox_1;
ALTER TABLE sessions RENAME TO sessions_1;

INSERT INTO fences
SELECT partition, epoch + 1,
    coalesce((SELECT holder FROM fences f WHERE f.partition = p.partition AND f.epoch = p.epoch), '')
        || ' (upgrade)',
    now_ms(), holder IS NOT NULL
FROM partitions p WHERE epoch > 0;
UPDATE partitions
SET epoch = epoch + 1, crashes = crashes + CASE WHEN holder IS NULL THEN 0 ELSE 1 END, holder = NULL WHERE epoch > 0;

CREATE TABLE upgrade_1 (
    total INTEGER NOT NULL,
    copied INTEGER NOT NULL DEFAULT 0,
    last_old_session INTEGER NOT NULL,
    tally_ms INTEGER NOT NULL DEFAULT -9223372036854775807,
    tally INTEGER NOT NULL DEFAULT 0,
    keys_read INTEGER NOT NULL DEFAULT 0,
    untallied_after TEXT
);

CREATE TABLE damaged_1 (key TEXT PRIMARY KEY, place INTEGER NOT NULL);

CREATE TRIGGER record_fence AFTER UPDATE OF holder ON partitions WHEN NEW.holder IS NOT NULL BEGIN
    INSERT INTO fences VALUES (NEW.partition, NEW.epoch, NEW.holder, now_ms(), OLD.holder IS NOT NULL);
END;

-- One writer at a time needs no row of its own to lock.
CREATE VIEW grants AS SELECT partition, epoch FROM partitions WHERE holder IS NOT NULL;

CREATE TABLE sessions (
    session_id BLOB NOT NULL UNIQUE,
    partition INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    touched_ms INTEGER NOT NULL,
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    state BLOB NOT NULL
);
INSERT INTO sessions (session_id, partition, sequence, touched_ms, state) SELECT * FROM sessions_1;
DROP TABLE sessions_1;

CREATE TABLE blocks (
    id INTEGER PRIMARY KEY,
    at_ms INTEGER NOT NULL,
    kind TEXT NOT NULL,
    disposition TEXT NOT NULL,
    count INTEGER NOT NULL,
    names BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX blocks_by_time ON blocks (at_ms);
CREATE INDEX blocks_by_kind ON blocks (kind, at_ms);
CREATE INDEX blocks_by_disposition ON blocks (disposition, at_ms) WHERE disposition <> 'applied';

CREATE TABLE keys (key TEXT PRIMARY KEY, place INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE commits (
    partition INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    number INTEGER NOT NULL,
    published INTEGER,
    count INTEGER NOT NULL,
    first_block INTEGER,
    last_block INTEGER,
    outgoing BLOB,
    prefixes BLOB,
    PRIMARY KEY (partition, epoch, number)
);
