"""A scripted server of 2026-07-28 that misbehaves on request. Its `mirror` returns the request's own text, unparsed."""

import contextlib
import json
import re
import sys
import threading

DOUBLING = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {
    "d60": {"$ref": "#/$defs/d0"}
}
SLOW = {"type": "object", "properties": {"x": {"$ref": "#/$defs/d0"}, "y": {"pattern": "^(a+)+$"}}, "$defs": DOUBLING}
TOOLS = [
    {"name": name, "inputSchema": schema, "outputSchema": schema, "annotations": {"readOnlyHint": True}}
    for name, schema in [(name, {"type": "object"}) for name in ["mirror", "endless", "deep", "flood"]]
    + [("slow", SLOW)]
]
printing, listening = threading.Lock(), []


def send(text):
    with printing:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


def answer(request_id, result):
    send(f'{{"jsonrpc":"2.0","id":{request_id},"result":{result}}}\n')


def notification(method, params):
    return json.dumps({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}) + "\n"


def flood(request_id, token):
    lines = notification("progress", {"progressToken": token, "progress": 1, "message": "x" * 1000})
    lines += "".join(notification("tools/list_changed", {"_meta": meta}) for meta in listening)
    for _ in range(300):
        send(lines * 1000)
    answer(request_id, '{"content":[{"type":"text","text":"over"}]}')


def call(request_id, line):
    name = re.search(r'"name":"(\w+)"', line)[1]
    if name == "endless":
        send(f'{{"jsonrpc":"2.0","id":{request_id},"result":{{"content":"')
        with contextlib.suppress(BrokenPipeError):
            while True:
                send("x" * 2**20)
    elif name == "deep":
        answer(request_id, '{"content":' + "[" * 10**6 + "]" * 10**6 + "}")
    elif name == "flood":
        token = json.loads(line)["params"]["_meta"]["progressToken"]
        threading.Thread(target=flood, args=(request_id, token), daemon=True).start()
    else:
        answer(request_id, f'{{"content":[],"structuredContent":{line.strip()}}}')


for raw in sys.stdin.buffer:
    if not (found := re.match(r'{"jsonrpc":"2.0","id":(\d+),"method":"([^"]+)"', line := raw.decode())):
        continue
    request_id, method = found.groups()
    if method == "server/discover":
        answer(request_id, '{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{"listChanged":true}}}')
    elif method == "subscriptions/listen":
        listening.append({"io.modelcontextprotocol/subscriptionId": int(request_id)})
        agreed = {"notifications": {"toolsListChanged": True}, "_meta": listening[-1]}
        send(notification("subscriptions/acknowledged", agreed))
    elif method == "tools/call":
        call(request_id, line)
    else:
        answer(request_id, json.dumps({"tools": TOOLS}))
