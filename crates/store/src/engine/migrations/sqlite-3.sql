-- The folder that a server was used for. What was stored before has none.
ALTER TABLE audit ADD COLUMN project TEXT;
ALTER TABLE pins ADD COLUMN project TEXT;
ALTER TABLE pins ADD COLUMN last_run TEXT;
ALTER TABLE rules ADD COLUMN project TEXT;
ALTER TABLE approvals ADD COLUMN terms TEXT NOT NULL DEFAULT '';

-- `client` is what a program of the local user calls itself, or empty. `source` and `destination` are identities, and
-- `name` is what the source is called.
ALTER TABLE exposures RENAME TO old_exposures;
CREATE TABLE exposures (
  caller TEXT NOT NULL,
  client TEXT NOT NULL,
  source TEXT NOT NULL,
  destination TEXT NOT NULL,
  name TEXT NOT NULL,
  expires INTEGER NOT NULL,
  PRIMARY KEY (caller, client, source, destination)
) WITHOUT ROWID;
INSERT INTO exposures SELECT caller, '', source, destination, source, expires FROM old_exposures;
DROP TABLE old_exposures;

-- The server whose result linked to a resource. `uri` is a digest, as a URI can hold a token.
CREATE TABLE links (
  caller TEXT NOT NULL,
  uri TEXT NOT NULL,
  identity TEXT NOT NULL,
  expires INTEGER NOT NULL,
  PRIMARY KEY (caller, uri)
) WITHOUT ROWID;

-- A cache: the earliest and the latest time among 4,096 records.
CREATE TABLE spans (block INTEGER PRIMARY KEY, first INTEGER NOT NULL, last INTEGER NOT NULL);
