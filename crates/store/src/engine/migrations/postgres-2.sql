-- The same as SQLite's third migration, which explains it.

ALTER TABLE audit ADD COLUMN project TEXT;
ALTER TABLE pins ADD COLUMN project TEXT;
ALTER TABLE pins ADD COLUMN last_run TEXT;
ALTER TABLE rules ADD COLUMN project TEXT;
ALTER TABLE approvals ADD COLUMN terms TEXT NOT NULL DEFAULT '';

ALTER TABLE exposures ADD COLUMN client TEXT NOT NULL DEFAULT '', ADD COLUMN name TEXT;
UPDATE exposures SET name = source;
ALTER TABLE exposures
  ALTER COLUMN name SET NOT NULL,
  DROP CONSTRAINT exposures_pkey,
  ADD PRIMARY KEY (caller, client, source, destination);

CREATE TABLE links (
  caller TEXT NOT NULL,
  uri TEXT NOT NULL,
  identity TEXT NOT NULL,
  expires BIGINT NOT NULL,
  PRIMARY KEY (caller, uri)
);

CREATE TABLE spans (block BIGINT PRIMARY KEY, first BIGINT NOT NULL, last BIGINT NOT NULL);
