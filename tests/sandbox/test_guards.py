# SPDX-License-Identifier: Apache-2.0
"""What the code cannot reach. Every target is a file, listener or process that the test made."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from taco_reward.errors import ConfigError
from taco_reward.sandbox import Sandbox, available_isolation, isolation, scratch
from tests.support import server_pid


@pytest.mark.parametrize(
    "attempt",
    [
        "print(open(p).read())",
        "print(os.listdir(os.path.dirname(p)))",
        "open(p, 'a').write('x')",
        "open(p + '.new', 'w')",
        "os.remove(p)",
        "os.rename(p, 'mine')",
        "os.truncate(p, 0)",
        "os.open(p, os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(p, 0o777)",
        "os.chown(p, os.getuid(), os.getgid())",
        "os.utime(p, (0, 0))",
        "os.setxattr(p, 'user.a', b'b')",
        "os.link(p, 'a.png')",
        "os.symlink(p, 'a.png')",
        "print(open('/mnt/data/../..' + p).read())",
    ],
)
def test_outside_files_are_out_of_reach(attempt, run, guarded, tmp_path):
    (secret := tmp_path / "truth.txt").write_text("42")
    before = secret.stat()
    result = run(f"p = {str(secret)!r}\n{attempt}", on=guarded)
    assert result.stdout == "" and result.error.startswith(("PermissionError", "FileNotFoundError", "OSError"))
    assert secret.stat().st_ctime_ns == before.st_ctime_ns and os.listdir(tmp_path) == ["truth.txt"]


@pytest.mark.parametrize("folder", ["os.path.dirname(np.__file__)", "os.path.dirname(os.__file__)", "'..'", "'/'"])
def test_nothing_outside_the_scratch_folder_can_be_changed(folder, run, guarded):
    for attempt in ("open(d + '/new.txt', 'x')", "os.mkdir(d + '/new')", "open(os.__file__, 'a')"):
        assert run(f"d = {folder}\n{attempt}", on=guarded).error.startswith(("PermissionError", "OSError")), attempt


def test_the_environment_and_projects_on_the_import_path_are_hidden(run, tmp_path, monkeypatch):
    (tmp_path / "data.txt").write_text("42")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TACO_TEST_SECRET", "hunter2")
    with Sandbox() as sandbox:
        assert "hunter2" not in run("print(os.environ)", on=sandbox).stdout
        assert "hunter2" not in psutil.Process(server_pid(sandbox)).environ().values()
        assert run(f"open({str(tmp_path / 'data.txt')!r})", on=sandbox).error
        assert sys.prefix not in sandbox._server.installation and sys.base_prefix not in sandbox._server.installation


def test_an_outside_image_is_not_returned_by_naming_it(run, guarded, photo, tmp_path):
    photo.save(path := tmp_path / "other.png")
    assert run(f"processed_path = {str(path)!r}; print(processed_path)", on=guarded).images == []


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_no_socket_opens(family, run, guarded):
    with socket.socket(getattr(socket, family)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else f"\0taco-test-{os.getpid()}")
        listener.listen()
        code = f"import socket; socket.socket(socket.{family}).connect({listener.getsockname()!r})"
        assert run(code, on=guarded).error.startswith("PermissionError")


def test_other_processes_are_out_of_reach(run, guarded):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        for attempt in (
            "os.kill(pid, 9)",
            "os.pidfd_open(pid)",
            "import resource; resource.prlimit(pid, resource.RLIMIT_NOFILE, (1, 1))",
            "os.setpriority(os.PRIO_PROCESS, pid, 19)",
            "os.sched_setaffinity(pid, {0})",
            "import fcntl; fcntl.fcntl(1, fcntl.F_SETOWN, pid)",
            "open(f'/proc/{pid}/environ')",
        ):
            error = run(f"pid = {other.pid}\n{attempt}", on=guarded).error
            assert error.startswith(("PermissionError", "FileNotFoundError")), attempt
        assert other.poll() is None


@pytest.mark.parametrize(
    "attempt",
    [
        "os.fork()",
        "import subprocess; subprocess.run(['true'])",
        "os.memfd_create('a')",
        "os.pipe()",
        "import mmap; mmap.mmap(-1, 4096)",
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
    ],
)
def test_no_new_process_and_no_way_round_the_memory_limit(attempt, run, guarded):
    assert run(attempt, on=guarded).error.startswith(("PermissionError", "ValueError"))


def test_a_worker_has_no_capabilities_and_no_time_between_calls(guarded, eventually):
    with guarded.session() as session:
        code = "import threading\ndef spin():\n while True: pass\nthreading.Thread(target=spin).start()"
        worker = psutil.Process(int(session.run(code + "\nprint(os.getpid())").stdout))
        assert eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
        with open(f"/proc/{worker.pid}/status") as status:
            assert "CapPrm:\t0000000000000000" in status.read()
    assert not worker.is_running()


def test_episodes_share_nothing(guarded, photo):
    with guarded.session([photo]) as first, guarded.session([photo]) as second:
        code = "n = 1; open('note', 'w').close(); im = Image.open(image_path); im.load()[0, 0] = (1, 2, 3)"
        assert first.run(code + "; im.save(image_path)").error is None
        assert second.run("n").error and second.run("open('note')").error
        name = os.path.basename(first._channel.folder)
        for note in (f"{first._channel.folder}/note", f"../{name}/note"):
            assert second.run(f"open({note!r})").error
        assert name not in second.run("print(os.listdir('..'))").stdout
        assert second.run("Image.open(image_path).show()").images[0].tobytes() == photo.tobytes()


@pytest.mark.parametrize(
    "code, error",
    [
        ("x = [bytearray(100 << 20) for _ in range(8)]", "MemoryError"),
        ("open('a', 'wb').write(bytes(9 << 20))", "File too large"),
        ("for n in range(9): open(str(n), 'wb').write(bytes(4 << 20))", "24 MB of files"),
        ("import tempfile\nk = [tempfile.TemporaryFile() for _ in range(9)]\nfor f in k: f.truncate(4 << 20)", "24 MB"),
        ("for n in range(99): open(str(n), 'w').close()", "32 files"),
        ("for n in range(2000): os.mkdir('d' * 200); os.chdir('d' * 200)", "LimitError"),
        ("import threading, time\nfor _ in range(12): threading.Timer(9, print).start()", "8 threads"),
        ("for n in range(1, 9): Image.new('L', (n, n)).show()", "at most 4 images"),
        ("Image.new('1', (12000, 12000)).save('a.png')", "too large"),
    ],
)
def test_a_passed_limit_is_an_error_and_the_next_call_works(code, error, guarded):
    with guarded.session() as session:
        assert error in session.run(code).error
        assert session.run("print(1)").stdout == "1\n"
    assert not [name for name in os.listdir(scratch.sessions_in(guarded._server.root)) if len(name) == 24]


def test_output_is_cut_and_large_images_are_shrunk(run):
    for code in ("print('é' * 10**7)", "for _ in range(99): os.write(1, b'x' * 60000)"):
        result = run(code)
        assert (len(result.stdout), result.error) == (4000, None) and result.stdout.endswith("[output cut]")
    assert run("Image.new('RGB', (4000, 1000)).show()").images[0].size == (2000, 500)


def test_without_isolation_a_timeout_still_ends_descendants_and_links_are_not_followed(
    run, photo, tmp_path, eventually
):
    photo.save(path := tmp_path / "other.png")
    with Sandbox(timeout=1, isolation="none") as sandbox:
        assert run(f"os.symlink({str(path)!r}, 'a.png'); print('a.png')", on=sandbox).images == []
        result = run("import time\nif pid := os.fork(): print(pid)\ntime.sleep(60)", on=sandbox)
        assert result.error.startswith("TimeoutError")

        def ended():
            try:
                return psutil.Process(int(result.stdout)).status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        assert eventually(ended)


def test_a_machine_with_no_isolation_is_refused(monkeypatch):
    monkeypatch.setattr(isolation.landlockpy, "supported", lambda: False)
    monkeypatch.setenv("PATH", "")
    for start in (available_isolation, Sandbox().__enter__, Sandbox(isolation="landlock").__enter__):
        with pytest.raises(ConfigError, match="install bubblewrap.*isolation=none"):
            start()
