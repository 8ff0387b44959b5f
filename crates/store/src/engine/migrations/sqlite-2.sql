ALTER TABLE audit ADD COLUMN saved INTEGER NOT NULL DEFAULT 0;
ALTER TABLE audit ADD COLUMN trace TEXT;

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
