"""The image is built, and the compose file's services run from it, with two daemons, until the trainer finishes."""

import json
import re
import secrets
from functools import cache

import pytest
from PIL import Image

from checks.image import docker_stack, namespace_stack
from checks.image.building import build_image
from checks.image.tools import compose_environment, works
from support import wait_for

built_image = cache(build_image)

FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
CONNECT = """
import sys, queuesvc
try:
    print(queuesvc.connect("tcp://daemon:5555", token=sys.argv[1] or None).describe().classes)
except queuesvc.AuthError:
    print("refused")
"""


def up(scratch, replicas, **variables):
    if works("docker", "info"):
        return docker_stack.up(compose_environment(**variables), replicas)
    return namespace_stack.up(built_image(), scratch, compose_environment(**variables), replicas)


def status(daemon):
    script = 'QUEUESVC_TOKEN=$(cat "$TOKEN_FILE") queuesvc status tcp://127.0.0.1:5555 --json'
    return json.loads(daemon.execute("sh", "-c", script))


class TestTheDemoOnTwoDaemons:
    @pytest.fixture(scope="class")
    @classmethod
    def stack(cls, tmp_path_factory):
        with up(tmp_path_factory.mktemp("stack"), {"daemon": 2}) as containers:
            (trainer,) = containers["trainer"]
            assert trainer.wait() == 0, trainer.logs()
            yield containers

    def test_the_trainer_learns(self, stack):
        log = stack["trainer"][0].logs()
        print(log)
        assert float(re.findall(r"accuracy\D*([\d.]+)%", log)[-1]) > 50

    def test_both_daemons_did_some_of_the_work(self, stack):
        assert [status(daemon)["samples_computed"] > 0 for daemon in stack["daemon"]] == [True, True]

    def test_a_client_without_the_token_is_refused(self, stack):
        assert stack["daemon"][0].execute("python", "-c", CONNECT, "").strip() == "refused"

    def test_prometheus_finds_and_scrapes_both(self, stack):
        def scraped():
            answer = stack["daemon"][0].execute("python", "-c", FETCH, "http://prometheus:9090/api/v1/targets")
            return [target["health"] for target in json.loads(answer)["data"]["activeTargets"]] == ["up", "up"]

        wait_for(scraped, 120)

    def test_no_kernel_was_compiled_after_the_build(self, stack):
        built, used = (
            stack["daemon"][0].execute("sh", "-c", f"cd {folder} && find . -type f | sort | xargs sha256sum")
            for folder in ("/opt/queuesvc/kernels", "/tmp/kernels")
        )
        assert ".nbc" in built and used == built

    def test_nothing_runs_as_root_or_writes_outside_its_volumes(self, stack):
        assert stack["daemon"][0].execute("id", "-u").strip() != "0"
        assert [file for name in ("setup", "daemon", "trainer") for file in stack[name][0].changed_files()] == []

    def test_sigterm_stops_a_daemon_cleanly(self, stack):
        assert stack["daemon"][1].stop() == 0, stack["daemon"][1].logs()


def test_the_users_folder_is_served_with_the_users_token(tmp_path):
    folder, token = tmp_path / "my pictures", secrets.token_urlsafe()
    for name in ("blue", "red"):
        (folder / name).mkdir(parents=True)
        for number in range(100):
            Image.new("RGB", (64, 48 + number), name).save(folder / name / f"{number}.jpg")
    with up(tmp_path, {"prometheus": 0}, DATA=str(folder), QUEUESVC_TOKEN=token) as stack:
        assert stack["trainer"][0].wait() == 0, stack["trainer"][0].logs()
        assert re.findall(r"\w+", stack["daemon"][0].execute("python", "-c", CONNECT, token)) == ["blue", "red"]
