"""Each file under deploy/ is accepted by the program that reads it, or by that program's schema."""

import json
import shutil
import subprocess

import pytest
import yaml

from checks.image.tools import DEPLOY, compose, compose_1, compose_environment, from_pypi, run


def daemon_service(**variables):
    config = run(*compose(), "config", "--format", "json", env=compose_environment(**variables))
    return json.loads(config)["services"]["daemon"]


@pytest.mark.parametrize("program", [compose_1, compose], ids=["Compose 1", "Compose 2"])
def test_both_versions_of_compose_take_the_file_and_its_variables(program):
    def services(**variables):
        environment = compose_environment(**{"BASE": "", "EXTRAS": "", **variables})
        return yaml.safe_load(run(*program(), "config", env=environment))["services"]

    default = services()
    assert default["setup"]["build"]["args"] == {"BASE": "python:3.12-slim", "EXTRAS": "s3"}
    assert (default["daemon"]["user"], default["daemon"]["restart"]) == ("10001:10001", "unless-stopped")
    chosen = services(BASE="debian:12", RUN_AS="1000:1000", PUBLISH="127.0.0.1:5555")
    assert (chosen["setup"]["build"]["args"]["BASE"], chosen["daemon"]["user"]) == ("debian:12", "1000:1000")
    port = chosen["daemon"]["ports"][0]  # Compose 1 prints it as text.
    assert port == "127.0.0.1:5555:5555/tcp" or (port["host_ip"], port["published"]) == ("127.0.0.1", "5555")


def test_volumes_keep_their_names():
    config = json.loads(run(*compose(), "config", "--format", "json", env=compose_environment()))
    assert config["volumes"]["cache"]["name"] == "queuesvc_cache"


def test_compose_keeps_ports_on_loopback_until_told_otherwise():
    assert {port["host_ip"] for port in daemon_service()["ports"]} == {"127.0.0.1"}
    batches, page = daemon_service(PUBLISH="5555")["ports"]
    assert (batches.get("host_ip"), batches["published"], page["host_ip"]) == (None, "5555", "127.0.0.1")


def test_one_variable_mounts_the_users_folder_read_only(tmp_path):
    folder = tmp_path / "my pictures"
    (data,) = [volume for volume in daemon_service(DATA=str(folder))["volumes"] if volume["target"] == "/data"]
    assert (data["type"], data["source"], data["read_only"]) == ("bind", str(folder), True)


@pytest.mark.parametrize("manifest", sorted((DEPLOY / "kubernetes").iterdir()), ids=lambda path: path.name)
def test_a_manifest_meets_the_schema_and_a_misspelt_copy_does_not(manifest, tmp_path):
    # The package holds Kubernetes's schemas, so this needs no cluster and no network.
    validate = [from_pypi("kubernetes-validate"), "--strict"]
    assert "passed for resource" in run(*validate, manifest)
    (tmp_path / manifest.name).write_text(manifest.read_text().replace("labels:", "lables:"))
    assert subprocess.run([*validate, tmp_path / manifest.name], capture_output=True).returncode


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_has_nothing_to_say_about_the_unit(tmp_path):
    # It insists that the program is installed, which is not what is checked here.
    text = (DEPLOY / "systemd" / "queuesvc.service").read_text()
    unit = tmp_path / "queuesvc.service"
    unit.write_text(text.replace("/opt/queuesvc/bin/queuesvc", shutil.which("true")))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr
