"""The files under deploy/ agree with each other and with the command line. `make check-image` really runs them."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml

from queuesvc._cli.main import _parse
from queuesvc._config.config import load_config
from queuesvc._config.options import OPTIONS, variable_of
from support import REPO

DEPLOY = REPO / "deploy"


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def instructions(name):
    """The arguments of each of the Dockerfile's instructions of that name."""
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)


def unit(key):
    return re.search(rf"^{key}=(.*)", (DEPLOY / "systemd/queuesvc.service").read_text(), re.MULTILINE)[1]


SERVICES = read_yaml("compose.yaml")["services"]
DEPLOYMENT = read_yaml("kubernetes/deployment.yaml")
POD = DEPLOYMENT["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
IMAGE_COMMAND = json.loads(instructions("CMD")[0])
BATCH_PORT, HTTP_PORT = (int(IMAGE_COMMAND[IMAGE_COMMAND.index(f) + 1].split(":")[-1]) for f in ("--bind", "--http"))


@pytest.mark.parametrize(
    "command",
    [
        IMAGE_COMMAND,
        SERVICES["trainer"]["command"],
        shlex.split(re.search(r"queuesvc .*", SERVICES["setup"]["command"][-1])[0]),
        shlex.split(unit("ExecStart")),
    ],
    ids=["image", "trainer", "setup", "systemd"],
)
def test_the_command_line_takes_each_command(command):
    assert Path(command[0]).name == "queuesvc"
    assert _parse(command[1:]).run.__module__.removesuffix(".command") == f"queuesvc._cli.{command[1]}"


def test_every_daemon_has_the_images_command_and_ports():
    daemon = SERVICES["daemon"]
    assert daemon["command"] == CONTAINER["args"] == IMAGE_COMMAND
    ports = [BATCH_PORT, HTTP_PORT]
    assert list(map(int, instructions("EXPOSE")[0].split())) == ports
    assert [int(port.split(":")[-1]) for port in daemon["ports"]] == ports
    assert [port["containerPort"] for port in CONTAINER["ports"]] == ports
    assert SERVICES["trainer"]["command"][-1] == f"tcp://daemon:{BATCH_PORT}"


def test_the_health_checks_agree():
    check = json.loads(instructions("HEALTHCHECK")[0].partition("CMD ")[2])
    assert SERVICES["daemon"]["healthcheck"]["test"] == ["CMD", *check]
    route = CONTAINER["readinessProbe"]["httpGet"]["path"]
    assert f'{HTTP_PORT}, "{route}"' in (DEPLOY / Path(check[0]).name).read_text()


def test_prometheus_scrapes_the_daemons_with_their_token():
    (job,) = read_yaml("prometheus.yml")["scrape_configs"]
    assert [(found["names"], found["port"]) for found in job["dns_sd_configs"]] == [(["daemon"], HTTP_PORT)]
    assert job["authorization"]["credentials_file"] == SERVICES["daemon"]["environment"]["TOKEN_FILE"]


def test_the_manifests_name_each_other():
    service, secret = read_yaml("kubernetes/service.yaml")["spec"], read_yaml("kubernetes/secret.yaml")
    labels = DEPLOYMENT["spec"]["template"]["metadata"]["labels"]
    assert service["clusterIP"] == "None"
    assert service["selector"] == DEPLOYMENT["spec"]["selector"]["matchLabels"] == labels
    assert [(p["targetPort"], p["port"]) for p in service["ports"]] == [tuple(p.values()) for p in CONTAINER["ports"]]
    assert [mount["name"] for mount in CONTAINER["volumeMounts"]] == [volume["name"] for volume in POD["volumes"]]
    (token,) = [variable for variable in CONTAINER["env"] if variable["name"] == "QUEUESVC_TOKEN"]
    assert token["valueFrom"]["secretKeyRef"]["name"] == secret["metadata"]["name"]


def test_the_daemon_takes_the_pods_variables_and_the_units_file(monkeypatch):
    values = {variable["name"]: variable["value"] for variable in CONTAINER["env"] if "value" in variable}
    assert values.keys() <= set(map(variable_of, OPTIONS))
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    config = load_config(str(DEPLOY / "systemd" / Path(unit("ExecStart").split()[-1]).name), {})
    (cache,) = [volume["emptyDir"] for volume in POD["volumes"] if volume["name"] == "cache"]
    assert config.cache_folder.limit_bytes < int(cache["sizeLimit"].removesuffix("Gi")) << 30


def test_no_token_is_baked_in_and_nobody_is_let_in_without_one():
    assert not {"data", "stringData"} & read_yaml("kubernetes/secret.yaml").keys()
    for path in DEPLOY.rglob("*"):
        if path.is_file() and path.suffix != ".pyc":
            assert not re.search(r"allow.anyone|QUEUESVC_TOKEN(=|: +)[\"']?\w", path.read_text(), re.IGNORECASE), path


def test_everything_runs_as_the_images_user_on_a_read_only_root():
    user, group = map(int, instructions("USER")[0].split(":"))
    assert user == POD["securityContext"]["runAsUser"] != 0
    assert SERVICES["prometheus"]["group_add"] == [str(group)]
    assert CONTAINER["securityContext"]["readOnlyRootFilesystem"]
    assert all(service["read_only"] and service["tmpfs"] == ["/tmp"] for service in SERVICES.values())


def test_the_daemon_always_comes_back():
    assert SERVICES["daemon"]["restart"] == "unless-stopped"


def test_the_daemon_may_run_as_the_owner_of_the_data_and_still_use_token_and_cache():
    (user,), daemon = instructions("USER"), SERVICES["daemon"]
    assert daemon["user"] == f"${{RUN_AS:-{user}}}"
    assert daemon["group_add"] == [user.split(":")[1]]
    assert "umask 027" in SERVICES["setup"]["command"][-1]
    assert any(line.endswith("-g queuesvc -m 2775 /cache") for line in instructions("RUN"))


def test_the_file_avoids_what_compose_1_gets_wrong():
    assert "name" not in read_yaml("compose.yaml")
    settings = [line for line in (DEPLOY / ".env").read_text().splitlines() if line and not line.startswith("#")]
    assert settings == ["COMPOSE_PROJECT_NAME=queuesvc"]
    defaults = dict(argument.split("=") for argument in instructions("ARG"))
    assert SERVICES["setup"]["build"]["args"] == {name: f"${{{name}:-{value}}}" for name, value in defaults.items()}


def test_the_build_is_given_what_it_copies_and_the_wheel_needs():
    copied = {source for line in instructions("COPY") if "--from" not in line for source in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (REPO / ".dockerignore").read_text(), re.MULTILINE))
    pyproject = tomllib.loads((REPO / "pyproject.toml").read_text())
    project, packages = pyproject["project"], pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {project["readme"], *project["license-files"], *(Path(package).parts[0] for package in packages)} <= copied
    extras = dict(argument.split("=") for argument in instructions("ARG"))["EXTRAS"]
    assert set(extras.split(",")) <= project["optional-dependencies"].keys()
