import shutil
import subprocess
import sys

import pytest
import urllib3
from playwright.sync_api import expect, sync_playwright

from tests.builders import PARTITION, node, partition, pod

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture
def address(cluster, plane):
    cluster.create(node("g", {"pool": "gpu"}, gpus=8), partition("gpu"))
    cluster.start()
    command = [sys.executable, "-m", "heddle", "dashboard", "--kubeconfig", plane.kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


def test_the_page_follows_the_cluster_and_shows_markup_as_text(cluster, address):
    assert shutil.which("chromium"), "this test needs Chromium on the PATH"
    with sync_playwright() as playwright:
        page, requested = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(address)
        expect(page.locator("#partitions")).to_contain_text("gpu")
        cluster.create(
            pod("odd", annotations={"heddle.dev/placement": f"NOTIN,NODE,{MARKUP}", "heddle.dev/tags": MARKUP}),
            pod("big", {PARTITION: "gpu"}, gpus=9),
        )
        for name, text in (("odd", "<img"), ("big", "fits on g with 8 GPUs instead of 9")):
            page.locator("#waiting").get_by_text(f"{cluster.namespace}/{name}").click()
            expect(page.locator("#why")).to_contain_text(text)
            assert (page.locator("img").count(), page.title()) == (0, "Heddle")
        assert all(url.startswith(address) for url in requested)


def test_other_hosts_and_origins_are_refused(address):
    def status(method="GET", **headers):
        return urllib3.request(method, address + "state", headers=headers).status

    assert status() == 200
    assert status(Host="example.com") == status(Origin="http://example.com") == 403
    assert status("POST") == 405
