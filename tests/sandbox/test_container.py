# SPDX-License-Identifier: Apache-2.0
"""Root in a container, with neither Landlock nor namespaces. The other files run their guards under `chroot` too."""

import os
import subprocess
import sys
import sysconfig

import pytest

from taco_reward.sandbox import Sandbox, chroot
from tests.sandbox import container

pytestmark = pytest.mark.skipif(not chroot.works(), reason="needs the rights of a container's root")


def in_container(script, **environment):
    command = [sys.executable, container.__file__, sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_a_containers_root_gets_a_guarded_sandbox_by_default(tmp_path):
    (secret := tmp_path / "truth.txt").write_text("42")
    script = f"""
from taco_reward.sandbox import Sandbox, available_isolation
assert available_isolation() == "chroot"
with Sandbox(scratch_mb=8) as sandbox, sandbox.session() as session:
    assert session.run("import sqlite3; print(np.arange(4).sum())").stdout == "6\\n"
    assert session.run("open({str(secret)!r})").error.startswith("FileNotFoundError")
    # The owner sees a deleted file only in /proc, and has no CAP_SYS_PTRACE here.
    assert "8 MB" in session.run("import tempfile; f = tempfile.TemporaryFile(); f.truncate(9 << 20)").error
"""
    result = in_container(script, UNKNOWN="EPERM")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("capability", ["sys_chroot", "chown", "setgid", "dac_override", "fowner"])
def test_a_container_that_cannot_hold_the_guards_is_refused(capability):
    result = in_container("from taco_reward.sandbox import Sandbox; Sandbox().__enter__()", DROP=capability)
    assert "ConfigError: This machine cannot contain model-written code" in result.stderr


def test_a_package_arrives_with_its_requirements_and_nothing_that_it_links_to(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    for name, code, needs in (
        ("outer", "from inner import n", ["Inner_Dist>=1", "huge; extra == 'all'"]),
        ("inner", "n = 7", []),
        ("huge", "", []),
    ):
        distribution = "inner-dist" if name == "inner" else name
        (info := site / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("\n".join([f"Name: {distribution}", *(f"Requires-Dist: {n}" for n in needs)]))
        (info / "RECORD").write_text(f"{name}/__init__.py,,{10**12 if name == 'huge' else 9}\n\n")
        (site / name).mkdir()
        (site / name / "__init__.py").write_text(code)
    (tmp_path / "truth.txt").write_text("42")
    (site / "outer/project").symlink_to(tmp_path)
    (site / "outer/again").symlink_to(site / "outer")
    monkeypatch.syspath_prepend(site)
    with Sandbox(isolation="chroot") as sandbox, sandbox.session() as session:
        assert session.run("print(1)").stdout == "1\n"
        assert session.run("import outer; print(outer.n)").stdout == "7\n"
        assert session.run("open(outer.__path__[0] + '/project/truth.txt')").error.startswith("FileNotFoundError")
        assert session.run("import huge").error.startswith("ModuleNotFoundError")
        assert not os.path.exists(f"{sandbox._server.root}/sessions{sysconfig.get_path('purelib')}/torch")
