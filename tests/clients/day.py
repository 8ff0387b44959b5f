"""Counts the prompts that a person sees in a working day: day.py FERRULE_BIN PYTHON_SERVERS SQLITE_SERVER [CLIENT...]

It plays day.json in tmux at 80 columns, with and without Ferrule, and answers each prompt with a yes or the broadest yes.
PYTHON_SERVERS is the folder with mcp-server-git, -time and -fetch. With SHOW_FORMS set, each of our forms is printed.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RIG = Path(__file__).resolve().parent
REPO = RIG.parent.parent
FERRULE_BIN, PYTHON_SERVERS, SQLITE_SERVER = (str(Path(path).resolve()) for path in sys.argv[1:4])
COMMANDS = {"claude": "claude --permission-mode default", "codex": "codex --no-daemon"}
# What is on the screen, and the keys for a yes and for the broadest yes.
PROMPTS = {
    "claude": [
        ("requests your input", ["Enter"] * 3, ["Down", "Right", "Down", "Down", "Enter", "Enter"]),
        ("Do you want to proceed", ["1"], ["2"]),
    ],
    "codex": [("f6 to decline", ["Enter"] * 2, ["Enter", "3"]), ("MCP server to run tool", ["1"], ["3"])],
}


def servers(project):
    node = RIG / "node_modules/.bin"
    browser = ["--headless", "--no-sandbox", "--isolated", "--executable-path", shutil.which("chromium")]
    return {
        "fs": [REPO / "tests/peers/node_modules/.bin/mcp-server-filesystem", project],
        "git": [f"{PYTHON_SERVERS}/mcp-server-git"],
        "memory": ["env", f"MEMORY_FILE_PATH={project}/../memory.jsonl", node / "mcp-server-memory"],
        "think": [node / "mcp-server-sequential-thinking"],
        "time": [f"{PYTHON_SERVERS}/mcp-server-time"],
        "fetch": [f"{PYTHON_SERVERS}/mcp-server-fetch", "--ignore-robots-txt"],
        "sqlite": [SQLITE_SERVER, "--db-path", project / "shop.db"],
        "playwright": [node / "playwright-mcp", *browser],
    }


def prepare(folder, client):
    project, home = folder / "project", folder / "home"
    for path in [project / "src", home / ".codex", folder / "plans"]:
        path.mkdir(parents=True)
    (project / "README.md").write_text("# Shop\n")
    (project / "src/app.js").write_text("const port = 3000;\nconst debug = true;\nconst name = 'shop';\n")
    shutil.copy(REPO / "examples/shop.db", project)
    script = "git init -q && git config user.name Ada && git config user.email ada@example.com && git add . && git commit -qm Start"
    subprocess.run(script, shell=True, cwd=project, check=True)
    entries = {
        name: {"command": str(words[0]), "args": list(map(str, words[1:]))} for name, words in servers(project).items()
    }
    plan = json.loads((RIG / "day.json").read_text())
    if client == "claude":
        text = (RIG / "configs/claude.json").read_text().replace('"SERVERS"', json.dumps(entries))
        (home / ".claude.json").write_text(text.replace("PROJECT", str(project)))
    else:
        text = (RIG / "configs/codex.toml").read_text().replace("PROJECT", str(project))
        for name, entry in entries.items():
            text += f"\n[mcp_servers.{name}]\n" + "".join(
                f"{key} = {json.dumps(value)}\n" for key, value in entry.items()
            )
        (home / ".codex/config.toml").write_text(text)
        plan.insert(0, {"raw": "exec_command", "args": {"cmd": "true"}})
    (folder / "plans/day.json").write_text(json.dumps(plan))


def play(folder, client, is_guarded, is_broadest):
    def tmux(*words):
        return subprocess.run(
            ["tmux", "-u", "-S", folder / "tmux", *words], check=False, capture_output=True, text=True
        ).stdout

    def wait_for(pattern):
        for _ in range(900):
            if re.search(pattern, screen := tmux("capture-pane", "-p"), re.MULTILINE):
                return screen
            time.sleep(0.1)
        sys.exit(f"{pattern} did not come:\n{screen}")

    run = ["env", f"FERRULE_BIN={FERRULE_BIN}", str(RIG / "run"), str(folder)]
    if is_guarded:
        name = {"claude": "claude-code"}.get(client, client)
        subprocess.run([*run, "ferrule", "setup", name, "--write", "--yes"], check=True, capture_output=True)
    tmux("new-session", "-d", "-x", "80", "-y", "40", f"{shlex.join(run)} {COMMANDS[client]}")
    try:
        wait_for("^❯|Ask Codex")
        time.sleep(12)
        tmux("send-keys", "-l", "PLAN=day@day")
        time.sleep(0.6)
        tmux("send-keys", "Enter")
        count = 0
        while "PLAN-FINISHED" not in wait_for("|".join(["PLAN-FINISHED", *(it[0] for it in PROMPTS[client])])):
            time.sleep(0.7)
            screen = tmux("capture-pane", "-p")
            for place, (text, yes, broadest) in enumerate(PROMPTS[client]):
                if text in screen:
                    count += 1
                    if place == 0 and os.environ.get("SHOW_FORMS"):
                        print("\n".join([line for line in screen.splitlines() if line.strip()][-13:]), end="\n\n")
                    for key in broadest if is_broadest else yes:
                        tmux("send-keys", key)
                        time.sleep(0.3)
                    break
        return count
    finally:
        tmux("kill-server")


print("| Client | Answer | Without Ferrule | With Ferrule |\n|---|---|--:|--:|")
for client in sys.argv[4:] or COMMANDS:
    for is_broadest in (False, True):
        counts = []
        for is_guarded in (False, True):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                prepare(Path(folder), client)
                counts.append(play(Path(folder), client, is_guarded, is_broadest))
        print(
            f"| {client} | {'the broadest yes' if is_broadest else 'yes, each time'} | {counts[0]} | {counts[1]} |",
            flush=True,
        )
