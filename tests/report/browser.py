# SPDX-License-Identifier: Apache-2.0
"""Headless Chromium, driven through its DevTools pipe. It opens local files, and can look up no host."""

import base64
import json
import os
import select
import signal
from itertools import count

FLAGS = """
--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
--disable-sync --disable-dev-shm-usage --no-proxy-server --remote-debugging-pipe
""".split()
TIMEOUT = 120
KEYS = {"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39, "ArrowDown": 40}


class Browser:
    def __init__(self, program, profile):
        (commands, self._out), (self._in, replies) = os.pipe(), os.pipe()
        flags = [*FLAGS, f"--user-data-dir={profile}", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium reads on 3 and writes on 4. The detour keeps one pipe's end from overwriting the other's.
        moves = [(commands, 200), (replies, 201), (200, 3), (201, 4)]
        actions = [(os.POSIX_SPAWN_DUP2, *move) for move in moves]
        self._pid = os.posix_spawn(program, [program, *flags], os.environ, file_actions=actions, setsid=True)
        os.close(commands)
        os.close(replies)
        self._ids, self._buffer, self._session, self.events = count(1), b"", {}, []

    def open(self, path, fragment="", policy=True, size=(1400, 900)):
        """Without `policy`, the page's Content-Security-Policy is ignored, and only its escaping protects it."""
        if not self._session:
            target = self.send("Target.createTarget", url="about:blank")
            self._session = self.send("Target.attachToTarget", **target, flatten=True)
            for domain in ("Page", "Network", "Runtime", "Log"):
                self.send(f"{domain}.enable")
        self.send("Page.setBypassCSP", enabled=not policy)
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(*size)
        for url in ("about:blank", path.as_uri() + fragment):  # a change of fragment alone would load nothing
            self.events.clear()
            self.send("Page.navigate", url=url)
            while not self.seen("Page.loadEventFired"):
                self.events.append(self._receive())

    def resize(self, width, height):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def until(self, expression):
        """Its value, once that is true."""
        return self.run(f"""(async () => {{
            for (const end = Date.now() + {TIMEOUT * 500}; Date.now() < end; ) {{
                const value = {expression};
                if (value) return value;
                await new Promise(resume => setTimeout(resume, 20));
            }}
            throw Error("it never came true");
        }})()""")

    def press(self, key):
        event = {"key": key, "code": key, "windowsVirtualKeyCode": KEYS[key]}
        self.send("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.send("Input.dispatchKeyEvent", type="keyUp", **event)

    def mouse(self, kind, x, y, **more):
        self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def run(self, script):
        reply = self.send("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def send(self, method, **params):
        command = {"id": next(self._ids), "method": method, "params": params, **self._session}
        os.write(self._out, json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != command["id"]:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._buffer:
            assert select.select([self._in], [], [], TIMEOUT)[0], "Chromium does not answer"
            assert (chunk := os.read(self._in, 1 << 20)), "Chromium has ended"
            self._buffer += chunk
        message, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(message)

    def close(self):
        os.killpg(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._in)
        os.close(self._out)
