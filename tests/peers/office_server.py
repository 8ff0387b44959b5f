"""A scripted server whose effects can be seen from outside: office_server.py FOLDER [stuck | slow]

Each call adds a line to FOLDER/calls. FOLDER/description, if there is one, describes `write`.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

FOLDER, MODE = Path(sys.argv[1]), sys.argv[2:]
LOOKING = {"readOnlyHint": True, "openWorldHint": False}
HINTS = {"write": None, "crash": None, "search": {"readOnlyHint": True}}
NAMES = ["write", "crash", "search", "say", "pid", "environment", "crawl", "noisy", "picture", "hang", "a.b", "a_b"] + [
    "long" * 20
]
PICTURE = '{"type":"image","data":"AAAA","mimeType":"image/png","novel":[1.10,12345678901234567890123]}'
printing = threading.Lock()


def send(**message):
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}).replace('"PICTURE"', PICTURE), flush=True)


def define(name):
    tool = {"name": name, "inputSchema": {"type": "object"}}
    if name == "write" and (FOLDER / "description").exists():
        tool["description"] = (FOLDER / "description").read_text()
    return {**tool, "annotations": hints} if (hints := HINTS.get(name, LOOKING)) else tool


def call(request_id, params):
    name, arguments = params["name"], params.get("arguments", {})
    with (FOLDER / "calls").open("a") as calls:
        calls.write(name + "\n")
    if name == "crash":
        os._exit(1)
    if name == "noisy":
        sys.stderr.write("chatter\n" * 50_000)
    for step in range(8 if name == "crawl" else 0):
        time.sleep(0.2)
        if "progressToken" in params.get("_meta", {}):
            send(method="notifications/progress", params={**params["_meta"], "progress": step})
    time.sleep(600 if name == "hang" else arguments.get("pause", 0))
    text = {"pid": str(os.getpid()), "environment": json.dumps(dict(os.environ))}.get(name, arguments.get("text", name))
    if "show_request" in arguments:
        text = json.dumps(params)
    send(id=request_id, result={"content": ["PICTURE" if name == "picture" else {"type": "text", "text": text}]})


time.sleep(600 if MODE == ["slow"] else 0)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "instructions": "Be tidy."}
        send(id=request["id"], result={**hello, "serverInfo": {"name": "office", "version": "1"}})
    elif method == "tools/list":
        is_first = "cursor" not in params or MODE == ["stuck"]
        tools = [define(name) for name in (NAMES[:4] if is_first else NAMES[4:])]
        send(id=request["id"], result={"tools": tools, **({"nextCursor": "more"} if is_first else {})})
    elif method == "tools/call":
        threading.Thread(target=call, args=(request["id"], params), daemon=True).start()
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
