"""Runs a command in a real terminal and prints what it showed: terminal.py STEPS COMMAND...

STEPS is a JSON list of pairs: a text to wait for, and the keys to press then.
"""

import json
import os
import pty
import select
import sys

pid, terminal = pty.fork()
if pid == 0:
    os.execvpe(sys.argv[2], sys.argv[2:], {**os.environ, "TERM": "xterm"})
for text, keys in json.loads(sys.argv[1]):
    shown = b""
    while text.encode() not in shown:
        assert select.select([terminal], [], [], 30)[0], f"{text!r} is not in {shown!r}"
        shown += os.read(terminal, 1)
    sys.stdout.buffer.write(shown)
    os.write(terminal, keys.encode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
