-- Two more columns, ahead of the large ones. AUTOINCREMENT goes, as it costs each commit another page.
ALTER TABLE audit RENAME TO old_audit;
CREATE TABLE audit (
  id INTEGER PRIMARY KEY,
  time INTEGER NOT NULL,
  caller TEXT NOT NULL,
  conversation TEXT,
  client TEXT,
  method TEXT NOT NULL,
  server TEXT NOT NULL,
  tool TEXT NOT NULL,
  decision TEXT NOT NULL,
  decided_by TEXT NOT NULL,
  outcome TEXT NOT NULL,
  duration_us INTEGER NOT NULL,
  tokens INTEGER NOT NULL,
  saved INTEGER NOT NULL,
  trace TEXT,
  arguments TEXT,
  result TEXT
);
INSERT INTO audit
SELECT id, time, caller, conversation, client, method, server, tool, decision, decided_by, outcome, duration_us, tokens,
       0, NULL, arguments, result
FROM old_audit;
-- If the newest record has been pruned, a blank row with the time -1 keeps its id from being used again.
INSERT OR IGNORE INTO audit
SELECT seq, -1, '', NULL, NULL, '', '', '', '', '', '', 0, 0, 0, NULL, NULL, NULL FROM sqlite_sequence WHERE name = 'old_audit';
DROP TABLE old_audit;

-- The change that a person has turned down.
ALTER TABLE pins ADD COLUMN refused_id TEXT;

-- A cache: the figures of 4,096 records at a time.
CREATE TABLE samples (block INTEGER PRIMARY KEY, first INTEGER NOT NULL, last INTEGER NOT NULL, bytes BLOB NOT NULL);

-- A caller has read a private source; with a destination, a person has agreed that the data may go there.
CREATE TABLE exposures (
  caller TEXT NOT NULL,
  source TEXT NOT NULL,
  destination TEXT NOT NULL,
  expires INTEGER NOT NULL,
  PRIMARY KEY (caller, source, destination)
);

-- When an allowance of calls will be whole again, in microseconds since 1970.
CREATE TABLE rates (key TEXT PRIMARY KEY, whole_at INTEGER NOT NULL);

-- What tool search spared a caller's latest list, until a search puts it on record.
CREATE TABLE savings (caller TEXT PRIMARY KEY, tokens INTEGER NOT NULL);

CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL);
