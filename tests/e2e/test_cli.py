import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from heddle.sandbox.processes import free_port
from tests.e2e.harness import eventually

HEDDLE = [sys.executable, "-m", "heddle"]


def complaint(*arguments):
    done = subprocess.run([*HEDDLE, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode
    assert "Traceback" not in done.stderr
    return done.stderr


def processes_naming(text):
    found = subprocess.run(
        ["grep", "-lsF", "-f", "-", *Path("/proc").glob("[0-9]*/cmdline")],
        input=text,
        capture_output=True,
        text=True,
        check=False,
    )
    return found.stdout.split()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_sandbox_leaves_no_process_behind(how, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "untouched"))
    with subprocess.Popen([*HEDDLE, "sandbox"], stdout=subprocess.PIPE, text=True) as sandbox:
        folder = Path(sandbox.stdout.readline().strip()).parent
        started = len(processes_naming(str(folder)))
        sandbox.send_signal(how)
    assert started == 4
    eventually(lambda: not processes_naming(str(folder)))
    if how == signal.SIGINT:
        assert (sandbox.returncode, list(tmp_path.iterdir())) == (0, [])


def test_a_folder_without_the_binaries_is_named(tmp_path):
    assert "lacks etcd, kube-apiserver" in complaint("sandbox", "--binaries", tmp_path)


def test_run_says_in_one_line_why_it_cannot_reach_a_cluster(plane, tmp_path):
    assert "no cluster to talk to" in complaint("run", "--kubeconfig", tmp_path / "absent")
    assert "no answer from" in complaint(
        "run", "--kubeconfig", plane.write_kubeconfig("lost", "x", f"https://127.0.0.1:{free_port()}")
    )
    assert "Unauthorized" in complaint("run", "--kubeconfig", plane.write_kubeconfig("stranger", "wrong"))


def test_an_exec_plugin_supplies_the_token(cluster, plane):
    credential = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": plane.tokens["heddle"]},
    }
    config = json.loads(plane.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "exec": {"apiVersion": credential["apiVersion"], "command": "echo", "args": [json.dumps(credential)]}
    }
    assert cluster.start("--kubeconfig", plane.write("exec.kubeconfig", json.dumps(config))).running
