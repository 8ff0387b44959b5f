-- The tables are those of SQLite, whose migrations explain them. A blank line ends a statement.

CREATE TABLE audit (
  id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  time BIGINT NOT NULL,
  caller TEXT NOT NULL,
  conversation TEXT,
  client TEXT,
  method TEXT NOT NULL,
  server TEXT NOT NULL,
  tool TEXT NOT NULL,
  decision TEXT NOT NULL,
  decided_by TEXT NOT NULL,
  outcome TEXT NOT NULL,
  duration_us BIGINT NOT NULL,
  tokens BIGINT NOT NULL,
  saved BIGINT NOT NULL,
  trace TEXT,
  arguments TEXT,
  result TEXT
)

CREATE TABLE approvals (
  id TEXT PRIMARY KEY,
  call_digest TEXT NOT NULL,
  state TEXT NOT NULL,
  expires BIGINT NOT NULL,
  decided_by TEXT NOT NULL,
  caller TEXT NOT NULL,
  question TEXT NOT NULL,
  rules TEXT NOT NULL
)

CREATE INDEX approvals_by_call ON approvals (call_digest)

CREATE TABLE rules (
  id TEXT PRIMARY KEY,
  caller TEXT NOT NULL,
  identity TEXT NOT NULL,
  subject TEXT NOT NULL,
  label TEXT NOT NULL,
  created BIGINT NOT NULL,
  created_by TEXT NOT NULL
)

CREATE INDEX rules_by_server ON rules (identity)

CREATE TABLE pins (
  identity TEXT NOT NULL,
  tool TEXT NOT NULL,
  server TEXT NOT NULL,
  created BIGINT NOT NULL,
  definition TEXT NOT NULL,
  change_id TEXT UNIQUE,
  changed_definition TEXT,
  refused_id TEXT,
  PRIMARY KEY (identity, tool)
)

CREATE TABLE tasks (id TEXT PRIMARY KEY, version BIGINT NOT NULL, expires BIGINT NOT NULL, body TEXT NOT NULL)

CREATE INDEX tasks_by_expiry ON tasks (expires)

CREATE TABLE kept (
  id TEXT NOT NULL,
  part BIGINT NOT NULL,
  owner TEXT NOT NULL,
  expires BIGINT NOT NULL,
  size BIGINT NOT NULL,
  origin TEXT NOT NULL,
  bytes BYTEA NOT NULL,
  PRIMARY KEY (id, part)
)

CREATE INDEX kept_by_owner ON kept (owner, expires, id, size) WHERE part = 0

CREATE TABLE vectors (key TEXT PRIMARY KEY, created BIGINT NOT NULL, vector BYTEA NOT NULL)

CREATE INDEX vectors_by_age ON vectors (created)

CREATE TABLE samples (block BIGINT PRIMARY KEY, first BIGINT NOT NULL, last BIGINT NOT NULL, bytes BYTEA NOT NULL)

CREATE TABLE exposures (
  caller TEXT NOT NULL,
  source TEXT NOT NULL,
  destination TEXT NOT NULL,
  expires BIGINT NOT NULL,
  PRIMARY KEY (caller, source, destination)
)

CREATE TABLE rates (key TEXT PRIMARY KEY, whole_at BIGINT NOT NULL)

CREATE TABLE savings (caller TEXT PRIMARY KEY, tokens BIGINT NOT NULL)

CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL)

-- Two functions that SQLite has, so that both engines run the same statements.
CREATE FUNCTION glob(pattern TEXT, subject TEXT) RETURNS BOOLEAN LANGUAGE sql IMMUTABLE
AS $$ SELECT subject LIKE translate(regexp_replace(pattern, '[%_\\]', '\\\&', 'g'), '*?', '%_') $$

CREATE FUNCTION json_each(list TEXT) RETURNS TABLE (value TEXT) LANGUAGE sql IMMUTABLE
AS $$ SELECT json_array_elements_text(list::json) $$
