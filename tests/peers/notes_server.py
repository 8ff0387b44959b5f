"""A scripted server with one target of each kind: notes_server.py FOLDER [handshake]

Each request that names a target adds a line to FOLDER/heard. While FOLDER/failing exists, each fails and quotes $API_TOKEN.
FOLDER/tools.json, if there is one, replaces members of the tools, by their names.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

FOLDER, HAS_HANDSHAKE = Path(sys.argv[1]), sys.argv[2:] == ["handshake"]
LOCAL, OPEN = {"readOnlyHint": True, "openWorldHint": False}, {"readOnlyHint": True}
HINTS = {"write": {}, "search": OPEN, "job": OPEN}
NAMES = [
    "write",
    "search",
    "job",
    "look",
    "rows",
    "link",
    "die",
    "chatter",
    "spawn",
    "ask_later",
    "roots",
    "environment",
]
CAPABILITIES = {"tools": {}, "resources": {}, "prompts": {}, "completions": {}, "logging": {}}
EXTENSIONS = {"io.modelcontextprotocol/tasks": {}, "io.modelcontextprotocol/skills": {}}
RESOURCES = {
    "note://prose": ("text/plain", "Dear all"),
    "note://data": ("application/json", '{"a": 1}'),
    "note://page": ("text/html", "<p>Tea</p>"),
    "note://skill/SKILL.md": ("text/markdown", "Brew it."),
}
printing, roots, tasks = threading.Lock(), [], {}


def send(**message):
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(line):
    with (FOLDER / "heard").open("a") as heard:
        heard.write(line + "\n")


def define(name):
    tool = {"name": name, "description": "Does it.", "inputSchema": {"type": "object", "required": []}}
    if name == "rows":
        tool["outputSchema"] = {"type": "object", "required": ["rows"]}
    changes = json.loads((FOLDER / "tools.json").read_text()) if (FOLDER / "tools.json").exists() else {}
    return {**tool, "annotations": HINTS.get(name, LOCAL), **changes.get(name, {})}


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


def ask_later(text):
    time.sleep(0.5)
    send(method="notifications/message", params={"level": "error", "data": text})
    form = {"message": text, "requestedSchema": {"type": "object", "properties": {}}}
    send(id="late", method="elicitation/create", params=form)


def call(name, arguments):
    text = arguments.get("text", name) * arguments.get("times", 1)
    time.sleep(arguments.get("pause", 0))
    if name == "job":
        tasks[str(len(tasks))] = None if arguments.get("endless") else text
        return {"resultType": "task", "taskId": str(len(tasks) - 1), "status": "working"}
    if name == "rows":
        return {**text_result("Some rows"), "structuredContent": {"rows": [text]}}
    if name == "link":
        return {"content": [{"type": "resource_link", "uri": "https://notes.example/7", "name": text}]}
    if name == "die":
        print(f"dying of {text}", file=sys.stderr, flush=True)
        os._exit(1)
    if name == "chatter":
        sys.stderr.write(("chatter " * 10 + "\n") * 20_000)
    if name == "spawn":
        text = str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    if name == "ask_later":
        threading.Thread(target=ask_later, args=(text,), daemon=True).start()
    return text_result({"roots": json.dumps(roots), "environment": json.dumps(dict(os.environ))}.get(name, text))


def serve_target(method, params):
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    if method == "resources/read":
        kind, text = RESOURCES.get(params["uri"], ("text/plain", "A note"))
        return {"contents": [{"uri": params["uri"], "mimeType": kind, "text": text}]}
    if method == "prompts/get":
        return {"messages": [{"role": "user", "content": {"type": "text", "text": "Greet them"}}]}
    if method == "completion/complete":
        return {"completion": {"values": ["Ada"]}}
    text = tasks[params["taskId"]]
    state = {"status": "working"} if text is None else {"status": "completed", "result": text_result(text)}
    return {"taskId": params["taskId"], **state}


def answer(request_id, method, params):
    about = {"instructions": "Be brief.", "capabilities": {**CAPABILITIES, "extensions": EXTENSIONS}}
    skill = {"uri": "note://skill/SKILL.md", "frontmatter": {"name": "skill"}, "resources": []}
    lists = {
        "tools/list": {"tools": [define(name) for name in NAMES]},
        "resources/list": {"resources": [{"uri": uri, "name": uri} for uri in RESOURCES]},
        "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "note://by/{name}", "name": "by"}]},
        "prompts/list": {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]},
        "skills/list": {"skills": [skill]},
        "logging/setLevel": {},
    }
    if HAS_HANDSHAKE:
        lists["initialize"] = {
            **about,
            "protocolVersion": "2025-11-25",
            "serverInfo": {"name": "notes", "version": "1"},
        }
    else:
        lists["server/discover"] = {**about, "supportedVersions": ["2026-07-28"]}
    if method in lists:
        return send(id=request_id, result=lists[method])
    if method not in ("tools/call", "resources/read", "prompts/get", "completion/complete", "tasks/get"):
        return send(id=request_id, error={"code": -32601, "message": "Method not found"})
    note(f"{method} {json.dumps({key: value for key, value in params.items() if key != '_meta'})[:200]}")
    if (FOLDER / "failing").exists():
        return send(id=request_id, error={"code": -32000, "message": f"Bad token {os.environ['API_TOKEN']}"})
    return send(id=request_id, result=serve_target(method, params))


has_roots = False
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    has_roots |= method == "initialize" and "roots" in params["capabilities"]
    if method in ("notifications/initialized", "notifications/roots/list_changed") and has_roots:
        send(id="roots", method="roots/list")
    elif method is None and message["id"] == "roots":
        roots = message.get("result", {}).get("roots", [])
    elif method is None:
        note(f"answer {json.dumps(message)}")
    elif "id" in message:
        threading.Thread(target=answer, args=(message["id"], method, params), daemon=True).start()
