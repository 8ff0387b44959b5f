"""A scripted server of 2026-07-28 that numbers its tasks from 1. A task with a `text` has finished at once."""

import json
import sys

TOOL = {"name": "start", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
TIMES = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z", "ttlMs": None}
texts = []

for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if method == "server/discover":
        reply = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
    elif method == "tools/list":
        reply = {"result": {"tools": [TOOL]}}
    elif method == "tools/call":
        if "crash" in params["arguments"]:
            sys.exit(1)
        texts.append(params["arguments"].get("text"))
        reply = {"result": {"resultType": "task", "taskId": str(len(texts)), "status": "working", **TIMES}}
    elif method == "tasks/get":
        text = texts[int(params["taskId"]) - 1]
        state = {"status": "completed", "result": {"content": [{"type": "text", "text": text}]}}
        reply = {"result": {"taskId": params["taskId"], **TIMES, **(state if text else {"status": "working"})}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
