-- A dump of a store of version 1. It never changes: every later version must open it whole.
BEGIN TRANSACTION;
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
INSERT INTO "approvals" VALUES('a91f23d49c2d','4NuRyoAvgwL0sEwF3_QQ30iP1nscE1nYE4zUAejLOIs','approved',1798896398367,'user','local','Run office__write, a tool of the server office?
  "text": "竹"
It may change things.','[{"caller":"local","identity":"O1YVV8s0hq4RezS1hUpBcEiFMGh4hcaeQJE-TWNlIzI","subject":"tool:write","label":"office: run write","created_ms":0,"created_by":""}]');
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
INSERT INTO "audit" VALUES(1,1798895498313,'user','804b26b8-1',NULL,'tools/call','office','office__write','held','Ferrule','refused',34902,75,'{"text": "\u7af9"}','{"content":[{"type":"text","text":"Not run: office__write needs the user''s consent, because it may change things. Ask the user to run `ferrule approve a91f23d49c2d` in a terminal; do not run that yourself. Then make the same call again, with the same arguments."}],"isError":true}');
INSERT INTO "audit" VALUES(2,1798895498369,'user','804b26b8-1',NULL,'tools/call','office','office__write','standing rule','user','ok',1550,17,'{"text": "\u7af9"}','{"content":[{"type": "text", "text": "\u7af9"}]}');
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
INSERT INTO "pins" VALUES('O1YVV8s0hq4RezS1hUpBcEiFMGh4hcaeQJE-TWNlIzI','write','office',1798895498347,'{"inputSchema":{"type":"object"},"name":"write"}',NULL,NULL);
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
INSERT INTO "rules" VALUES('z3XOwLDcD3','local','O1YVV8s0hq4RezS1hUpBcEiFMGh4hcaeQJE-TWNlIzI','tool:write','office: run write',1798895498367,'user');
CREATE TABLE tasks (id TEXT PRIMARY KEY, version INTEGER NOT NULL, expires INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX approvals_by_call ON approvals (call_digest);
CREATE INDEX tasks_by_expiry ON tasks (expires);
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
CREATE TABLE vectors (key TEXT PRIMARY KEY, created INTEGER NOT NULL, vector BLOB NOT NULL);
CREATE INDEX vectors_by_age ON vectors (created);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('audit',2);
COMMIT;
PRAGMA user_version = 1;
