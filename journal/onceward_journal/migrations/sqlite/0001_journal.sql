-- The same tables as on PostgreSQL, whose migration explains them.

CREATE TABLE meta (app TEXT NOT NULL, journal_id TEXT NOT NULL, sequence_floor INTEGER NOT NULL DEFAULT 0);

CREATE TABLE leases (
    partition INTEGER PRIMARY KEY,
    epoch INTEGER NOT NULL DEFAULT 0,
    holder TEXT,
    expires_ms INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE fences (
    partition INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    holder TEXT NOT NULL,
    at_ms INTEGER NOT NULL,
    after_crash INTEGER NOT NULL,
    PRIMARY KEY (partition, epoch)
) WITHOUT ROWID;

CREATE TABLE progress (partition INTEGER PRIMARY KEY, number INTEGER NOT NULL);

CREATE TRIGGER record_fence AFTER UPDATE OF epoch ON leases BEGIN
    INSERT INTO fences VALUES (NEW.partition, NEW.epoch, NEW.holder, now_ms(), OLD.holder IS NOT NULL);
    REPLACE INTO progress VALUES (NEW.partition, 0);
END;

CREATE TABLE sessions (
    session_id BLOB PRIMARY KEY,
    partition INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    touched_ms INTEGER NOT NULL,
    state BLOB NOT NULL
);

CREATE TABLE commands (key TEXT PRIMARY KEY, sequence INTEGER NOT NULL, record BLOB NOT NULL);

CREATE TABLE tallies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at_ms INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    kind TEXT NOT NULL,
    disposition TEXT NOT NULL,
    count INTEGER NOT NULL,
    keys TEXT NOT NULL
);
CREATE INDEX tallies_by_time ON tallies (at_ms);
CREATE INDEX tallies_by_kind ON tallies (kind, at_ms);
CREATE INDEX tallies_by_disposition ON tallies (disposition, at_ms) WHERE disposition <> 'applied';

CREATE TABLE debts (
    session_id BLOB NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    partition INTEGER NOT NULL,
    body BLOB NOT NULL,
    due_ms INTEGER,
    holds INTEGER NOT NULL,
    since_ms INTEGER NOT NULL,
    PRIMARY KEY (session_id, kind, key)
);
CREATE INDEX debts_by_due ON debts (partition, due_ms, session_id) WHERE due_ms IS NOT NULL;
CREATE INDEX debts_by_kind ON debts (kind, partition) WHERE partition >= 0;

CREATE TABLE events (
    session_id BLOB NOT NULL,
    sequence INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    cause TEXT NOT NULL,
    is_effect INTEGER NOT NULL,
    body BLOB NOT NULL,
    at_ms INTEGER NOT NULL,
    PRIMARY KEY (session_id, sequence)
);
CREATE INDEX events_by_time ON events (at_ms);

CREATE TABLE history (
    session_id BLOB NOT NULL,
    sequence INTEGER NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (session_id, sequence)
);

CREATE TABLE outbox (
    partition INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    number INTEGER NOT NULL,
    count INTEGER NOT NULL,
    messages BLOB NOT NULL,
    PRIMARY KEY (partition, epoch, number)
);

CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, partition INTEGER NOT NULL, body BLOB NOT NULL);

CREATE TABLE floors (
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    first_offset INTEGER NOT NULL,
    PRIMARY KEY (topic, partition)
) WITHOUT ROWID;
