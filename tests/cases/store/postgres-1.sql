SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA ferrule;
CREATE FUNCTION ferrule.glob(pattern text, subject text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT subject LIKE translate(regexp_replace(pattern, '[%_\\]', '\\\&', 'g'), '*?', '%_') $$;
CREATE FUNCTION ferrule.json_each(list text) RETURNS TABLE(value text)
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT json_array_elements_text(list::json) $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE ferrule.approvals (
    id text NOT NULL,
    call_digest text NOT NULL,
    state text NOT NULL,
    expires bigint NOT NULL,
    decided_by text NOT NULL,
    caller text NOT NULL,
    question text NOT NULL,
    rules text NOT NULL
);
CREATE TABLE ferrule.audit (
    id bigint NOT NULL,
    "time" bigint NOT NULL,
    caller text NOT NULL,
    conversation text,
    client text,
    method text NOT NULL,
    server text NOT NULL,
    tool text NOT NULL,
    decision text NOT NULL,
    decided_by text NOT NULL,
    outcome text NOT NULL,
    duration_us bigint NOT NULL,
    tokens bigint NOT NULL,
    saved bigint NOT NULL,
    trace text,
    arguments text,
    result text
);
ALTER TABLE ferrule.audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ferrule.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ferrule.exposures (
    caller text NOT NULL,
    source text NOT NULL,
    destination text NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE ferrule.kept (
    id text NOT NULL,
    part bigint NOT NULL,
    owner text NOT NULL,
    expires bigint NOT NULL,
    size bigint NOT NULL,
    origin text NOT NULL,
    bytes bytea NOT NULL
);
CREATE TABLE ferrule.pins (
    identity text NOT NULL,
    tool text NOT NULL,
    server text NOT NULL,
    created bigint NOT NULL,
    definition text NOT NULL,
    change_id text,
    changed_definition text,
    refused_id text
);
CREATE TABLE ferrule.rates (
    key text NOT NULL,
    whole_at bigint NOT NULL
);
CREATE TABLE ferrule.rules (
    id text NOT NULL,
    caller text NOT NULL,
    identity text NOT NULL,
    subject text NOT NULL,
    label text NOT NULL,
    created bigint NOT NULL,
    created_by text NOT NULL
);
CREATE TABLE ferrule.samples (
    block bigint NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    bytes bytea NOT NULL
);
CREATE TABLE ferrule.savings (
    caller text NOT NULL,
    tokens bigint NOT NULL
);
CREATE TABLE ferrule.secrets (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE ferrule.tasks (
    id text NOT NULL,
    version bigint NOT NULL,
    expires bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE ferrule.vectors (
    key text NOT NULL,
    created bigint NOT NULL,
    vector bytea NOT NULL
);
CREATE TABLE ferrule.version (
    number integer
);
INSERT INTO ferrule.approvals VALUES ('0b0ff25e39a2', 'rMozVpHjMT7kmjr5VGUOXyMcqHvkRv4fMl4XYjRDn10', 'held', 1798904805486, '', 'local:user', 'Run office__write, a tool of the server office?
  "text": "竹"
It may change things.', '[{"caller":"local:user","identity":"-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI","subject":"tool:write","label":"office: run write","created_ms":0,"created_by":""}]');
INSERT INTO ferrule.audit OVERRIDING SYSTEM VALUE VALUES (1, 1798903905370, 'user', '2e15a4b7-1', NULL, 'tools/call', 'office', 'office__write', 'held', 'Ferrule', 'refused', 117630, 82, 0, NULL, '{"text":"竹"}', '{"content":[{"type":"text","text":"Not run: office__write needs the user''s consent, because it may change things. Ask the user to run `ferrule approve 0b0ff25e39a2` in a terminal; do not run that yourself. Then make the same call again, with the same arguments."}],"isError":true}');
INSERT INTO ferrule.audit OVERRIDING SYSTEM VALUE VALUES (2, 1798903905537, 'user', 'c0acfc40-1', NULL, 'tools/call', 'office', 'office__write', 'standing rule', 'user', 'ok', 125637, 24, 0, NULL, '{"text":"竹"}', '{"content":[{"type": "text", "text": "\u7af9"}]}');
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'write', 'office', 1798903905337, '{"inputSchema":{"type":"object"},"name":"write"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'crash', 'office', 1798903905337, '{"inputSchema":{"type":"object"},"name":"crash"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'search', 'office', 1798903905337, '{"annotations":{"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"search"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'say', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"say"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'pid', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"pid"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'environment', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"environment"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'crawl', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"crawl"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'noisy', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"noisy"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'picture', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"picture"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'hang', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"hang"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'a.b', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"a.b"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'a_b', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"a_b"}', NULL, NULL, NULL);
INSERT INTO ferrule.pins VALUES ('-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglong', 'office', 1798903905337, '{"annotations":{"openWorldHint":false,"readOnlyHint":true},"inputSchema":{"type":"object"},"name":"longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglong"}', NULL, NULL, NULL);
INSERT INTO ferrule.rates VALUES ('100  local:user', 1798903906571144);
INSERT INTO ferrule.rules VALUES ('PSsCDJyGG5', '*', '-3LDTrR7cf_Tkc4s6LnJSCjT8Spo-lWYqK2YQMau5vI', 'tool:write', 'office: run write', 1798903905521, 'user');
INSERT INTO ferrule.version VALUES (1);
SELECT pg_catalog.setval('ferrule.audit_id_seq', 2, true);
ALTER TABLE ONLY ferrule.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY ferrule.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY ferrule.exposures
    ADD CONSTRAINT exposures_pkey PRIMARY KEY (caller, source, destination);
ALTER TABLE ONLY ferrule.kept
    ADD CONSTRAINT kept_pkey PRIMARY KEY (id, part);
ALTER TABLE ONLY ferrule.pins
    ADD CONSTRAINT pins_change_id_key UNIQUE (change_id);
ALTER TABLE ONLY ferrule.pins
    ADD CONSTRAINT pins_pkey PRIMARY KEY (identity, tool);
ALTER TABLE ONLY ferrule.rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (key);
ALTER TABLE ONLY ferrule.rules
    ADD CONSTRAINT rules_pkey PRIMARY KEY (id);
ALTER TABLE ONLY ferrule.samples
    ADD CONSTRAINT samples_pkey PRIMARY KEY (block);
ALTER TABLE ONLY ferrule.savings
    ADD CONSTRAINT savings_pkey PRIMARY KEY (caller);
ALTER TABLE ONLY ferrule.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (name);
ALTER TABLE ONLY ferrule.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY ferrule.vectors
    ADD CONSTRAINT vectors_pkey PRIMARY KEY (key);
CREATE INDEX approvals_by_call ON ferrule.approvals USING btree (call_digest);
CREATE INDEX kept_by_owner ON ferrule.kept USING btree (owner, expires, id, size) WHERE (part = 0);
CREATE INDEX rules_by_server ON ferrule.rules USING btree (identity);
CREATE INDEX tasks_by_expiry ON ferrule.tasks USING btree (expires);
CREATE INDEX vectors_by_age ON ferrule.vectors USING btree (created);
