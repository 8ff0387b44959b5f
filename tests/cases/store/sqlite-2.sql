PRAGMA foreign_keys=OFF;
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
INSERT INTO approvals VALUES('716facc1c9a4','rSA2rFTbT1lPkhGkfwm6lkq1YrqZsyVAH18YtsEuS0w','held',1798904805049,'','local',replace('Run office__write, a tool of the server office?\n  "text": "竹"\nIt may change things.','\n',char(10)),'[{"caller":"local","identity":"-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI","subject":"tool:write","label":"office: run write","created_ms":0,"created_by":""}]');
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
INSERT INTO rules VALUES('PSsCDJyGG5','*','-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','tool:write','office: run write',1798903905074,'user');
CREATE TABLE pins (
  identity TEXT NOT NULL,
  tool TEXT NOT NULL,
  server TEXT NOT NULL,
  created INTEGER NOT NULL,
  definition TEXT NOT NULL,
  change_id TEXT UNIQUE,
  changed_definition TEXT, refused_id TEXT,
  PRIMARY KEY (identity, tool)
);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','write','office',1798903904927,'{"inputSchema":{"type":"object"},"name":"write"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','crash','office',1798903904928,'{"inputSchema":{"type":"object"},"name":"crash"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','search','office',1798903904928,'{"annotations":{"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"search"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','say','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"say"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','pid','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"pid"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','environment','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"environment"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','crawl','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"crawl"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','noisy','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"noisy"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','picture','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"picture"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','hang','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"hang"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','a.b','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"a.b"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','a_b','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"a_b"}',NULL,NULL,NULL);
INSERT INTO pins VALUES('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI','longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglong','office',1798903904928,'{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglong"}',NULL,NULL,NULL);
CREATE TABLE tasks (id TEXT PRIMARY KEY, version INTEGER NOT NULL, expires INTEGER NOT NULL, body TEXT NOT NULL);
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
CREATE TABLE vectors (key TEXT PRIMARY KEY, created INTEGER NOT NULL, vector BLOB NOT NULL);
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
INSERT INTO audit VALUES(1,1798903904958,'user','aa0f8af3-1',NULL,'tools/call','office','office__write','held','Ferrule','refused',91274,80,0,NULL,'{"text":"竹"}','{"content":[{"type":"text","text":"Not run: office__write needs the user''s consent, because it may change things. Ask the user to run `ferrule approve 716facc1c9a4` in a terminal; do not run that yourself. Then make the same call again, with the same arguments."}],"isError":true}');
INSERT INTO audit VALUES(2,1798903905084,'user','270f6e2f-1',NULL,'tools/call','office','office__write','standing rule','user','ok',92705,24,0,NULL,'{"text":"竹"}','{"content":[{"type": "text", "text": "\u7af9"}]}');
CREATE TABLE samples (block INTEGER PRIMARY KEY, first INTEGER NOT NULL, last INTEGER NOT NULL, bytes BLOB NOT NULL);
CREATE TABLE exposures (
  caller TEXT NOT NULL,
  source TEXT NOT NULL,
  destination TEXT NOT NULL,
  expires INTEGER NOT NULL,
  PRIMARY KEY (caller, source, destination)
);
CREATE TABLE rates (key TEXT PRIMARY KEY, whole_at INTEGER NOT NULL);
INSERT INTO rates VALUES('100  local',1798903906158956);
CREATE TABLE savings (caller TEXT PRIMARY KEY, tokens INTEGER NOT NULL);
CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE INDEX approvals_by_call ON approvals (call_digest);
CREATE INDEX tasks_by_expiry ON tasks (expires);
CREATE INDEX kept_by_owner ON kept (owner, expires, id, size) WHERE part = 0;
CREATE INDEX vectors_by_age ON vectors (created);
COMMIT;
PRAGMA user_version = 2;
