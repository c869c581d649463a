-- The shop's own tables, in the same database as the journal.
CREATE TABLE stock (item text PRIMARY KEY, cents integer NOT NULL, count integer NOT NULL CHECK (count >= 0));
CREATE TABLE wallets (customer text PRIMARY KEY, cents integer NOT NULL CHECK (cents >= 0));
CREATE TABLE shipments (order_id text NOT NULL, tracking text NOT NULL);

INSERT INTO stock VALUES ('kettle', 4000, 10);
INSERT INTO wallets VALUES ('rich', 100000), ('broke', 0);
