# SPDX-License-Identifier: Apache-2.0
"""The real `datasets` and Hub client, against a stand-in for the Hub that this file serves on loopback."""

import json
import os
import re
import subprocess
import sys
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit

from tests.data.preparing import RED, TEAL, b64, problems, save

COMMIT = "1" * 40
CARD = """---
configs:
- config_name: tables
  data_files: [{split: train, path: "tables/train-*.csv"}, {split: test, path: tables/test.csv}]
- config_name: packed
  data_files: [{split: train, path: packed/train.parquet}]
---
"""
CLIENT = """
import pathlib, sys, datasets.config
from taco_reward.prepare.run import Options, prepare
from taco_reward.errors import DataError
datasets.config.USE_PARQUET_EXPORT = False  # it would ask a second host
for name, subset, split in [line.split() for line in sys.argv[1:]]:
    try:
        prepare(name, pathlib.Path(f"{subset}-{split}.parquet"), Options(subset=subset, split=split))
    except DataError as error:
        print(error)
"""


def hub(files):
    def entry(path):
        content = files.get(path, b"")
        kind = "file" if path in files else "directory"
        return {"type": kind, "path": path, "size": len(content), "oid": sha1(content).hexdigest()}

    paths = sorted({*files, *(path.rpartition("/")[0] for path in files)} - {""})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            asked = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()).get("paths", [])
            route = re.fullmatch(r"(?:/api)?/datasets/us/set(?:/([\w-]+)/\w+/?(.*))?", unquote(url.path))
            if not route:
                return self.reply(b"", 404, {"X-Error-Code": "RepoNotFound"})
            verb, path = route.groups()
            if verb == "resolve" and path not in files:
                return self.reply(b"", 404, {"X-Error-Code": "EntryNotFound"})
            if verb == "resolve":
                if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                    return self.reply(files[path][int(span[1]) : int(span[2]) + 1], 206)
                return self.reply(files[path], 200, {"ETag": entry(path)["oid"]})
            if verb == "tree":
                deep = "recursive=true" in url.query.lower()
                answer = [entry(p) for p in paths if p.rpartition("/")[0] == path or (deep and not path)]
            elif verb == "paths-info":
                answer = [entry(p) for p in asked if p in paths]
            else:
                answer = {"id": "us/set", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self.reply(json.dumps(answer).encode())

        do_HEAD = do_POST = do_GET

        def reply(self, body, status=200, headers=None):
            self.send_response(status)
            for key, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **(headers or {})}.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def test_hub_data_set_streams_with_its_answers_as_text(tmp_path):
    def table(image, answer):
        return f"image,question,answer\n{image},Q,{answer}\n".encode()

    packed = save(tmp_path / "p.parquet", [{"image": {"bytes": RED}, "question": "Q", "answer": "1.50"}])
    files = {
        "README.md": CARD.encode(),
        "tables/train-0.csv": table(b64(TEAL), "007"),
        "tables/train-1.csv": table(b64(TEAL), "None"),
        "tables/test.csv": table(tmp_path / "a.png", "5"),
        "packed/train.parquet": packed.read_bytes(),
    }
    runs = ["us/set tables train", "us/set packed train", "us/set tables test", "us/set tables dev", "us/gone a b"]
    with hub(files) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        env = {key: value for key, value in os.environ.items() if not re.match("HF_|.*_PROXY", key.upper())} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        try:
            result = subprocess.run(
                [sys.executable, "-c", CLIENT, *runs],
                env=env,
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=120,
            )
        finally:
            server.shutdown()
    assert result.returncode == 0, result.stderr
    local_path, no_split, no_set = result.stdout.splitlines()
    assert "test.csv, line 2: the image is a path" in local_path  # a stranger's row reads none of our files
    assert "one of train, test" in no_split and "us/gone is no local path" in no_set
    found = problems(tmp_path / "tables-train.parquet") + problems(tmp_path / "packed-train.parquet")
    assert [(p.truth, p.images) for p in found] == [("007", [TEAL]), ("None", [TEAL]), ("1.50", [RED])]
    assert {problem.data_source for problem in found} == {"us/set"}
