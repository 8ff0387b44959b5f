-- Times are milliseconds since 1970. `identity` is a digest of a server's name and its command or URL.

CREATE TABLE audit (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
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
  -- Last, so that reading the other columns never passes over them.
  arguments TEXT,
  result TEXT
);

CREATE TABLE approvals (
  id TEXT PRIMARY KEY,
  call_digest TEXT NOT NULL,
  state TEXT NOT NULL,
  expires INTEGER NOT NULL,
  decided_by TEXT NOT NULL,
  caller TEXT NOT NULL,
  question TEXT NOT NULL,
  rules TEXT NOT NULL
);
CREATE INDEX approvals_by_call ON approvals (call_digest);

CREATE TABLE rules (
  id TEXT PRIMARY KEY,
  caller TEXT NOT NULL,
  identity TEXT NOT NULL,
  subject TEXT NOT NULL,
  label TEXT NOT NULL,
  created INTEGER NOT NULL,
  created_by TEXT NOT NULL,
  UNIQUE (identity, subject, caller)
);

CREATE TABLE pins (
  identity TEXT NOT NULL,
  tool TEXT NOT NULL,
  server TEXT NOT NULL,
  created INTEGER NOT NULL,
  definition TEXT NOT NULL,
  change_id TEXT UNIQUE,
  changed_definition TEXT,
  PRIMARY KEY (identity, tool)
);

CREATE TABLE tasks (id TEXT PRIMARY KEY, version INTEGER NOT NULL, expires INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX tasks_by_expiry ON tasks (expires);

-- Results that were too large to show, in parts, so that reading a page does not read them whole.
CREATE TABLE kept (
  id TEXT NOT NULL,
  part INTEGER NOT NULL,
  owner TEXT NOT NULL,
  expires INTEGER NOT NULL,
  size INTEGER NOT NULL,
  origin TEXT NOT NULL,
  bytes BLOB NOT NULL,
  UNIQUE (id, part)
);
CREATE INDEX kept_by_owner ON kept (owner, expires, id, size) WHERE part = 0;

-- A cache. A vector is little-endian 32-bit floats.
CREATE TABLE vectors (key TEXT PRIMARY KEY, created INTEGER NOT NULL, vector BLOB NOT NULL);
CREATE INDEX vectors_by_age ON vectors (created);
