import json
import subprocess
import sys
from pathlib import Path

import pytest

import queuesvc
from queuesvc import ConfigError
from queuesvc._cli.main import COMMANDS, main
from queuesvc._config.config import load_config
from queuesvc._config.options import OPTIONS, flag_of
from support import REPO
from support.daemons import Served, cli, write_folder


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = write_folder(tmp_path_factory.mktemp("served") / "my pictures")
    with Served(root, "--recipe", "facenet", "--size", "32x24", "--workers", 1, "--log-format", "json") as daemon:
        yield daemon


def test_serve_logs_its_recipe_and_status_and_bench_work(served, capsys):
    assert "random_crop(size=[32, 24]" in json.loads(served.log.splitlines()[-1])["message"]
    assert main(["bench", served.address, "--seconds", "0.1", "--batch-size", "8"]) == 0
    assert "8 x 32 x 24 x 3" in capsys.readouterr().out
    assert main(["status", served.address, "--json"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert (status["datasets"]["train"]["size"], status["samples_computed"] >= 8) == (21, True)
    assert len({status["pid"], status["producer"]["pid"], status["workers"][0]["pid"]}) == 3


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["serve", "nowhere"], "nowhere"),
        (["serve", "empty"], "empty"),
        (["serve", "empty", "--wokers", "2"], "did you mean '--workers'"),
        (["serve", "empty", "--workers", "0"], "workers must be at least 1"),
        (["serve", "empty", "--memory", "lots"], "memory must be a size"),
        (["serve", "empty", "--recipe", "facnet"], "did you mean 'facenet'"),
        (["serve", "empty", "--bind", "BUSY"], "already in use"),
        (["serve", "empty", "--bind", "ipc://file"], "not a socket"),
        (["serve", "empty", "--bind", "5555"], "tcp://HOST:PORT"),
        (["serve", "absent.toml"], "absent.toml"),
        (["serve"], "nothing to serve"),
        (["srve"], "did you mean 'serve'"),
    ],
)
def test_wrong_call_gives_one_line_and_exit_2(served, tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("file").write_text("mine")
    result = cli(
        *[served.address if word == "BUSY" else word for word in arguments], env={"QUEUESVC_BIND": "127.0.0.1:0"}
    )
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert named in result.stderr
    assert Path("file").read_text() == "mine"


def test_socket_file_of_a_running_daemon_is_busy_and_of_a_killed_one_is_not(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Served(folder, "--workers", 1, "--bind", "ipc://socket") as daemon:
        assert "already in use" in cli("serve", folder, "--bind", "ipc://socket").stderr
        daemon.stop(9)
        daemon.start()
        assert queuesvc.connect("ipc://socket").describe().size == 21


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: queuesvc {command}" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"queuesvc {queuesvc.__version__}\n"


def test_flag_beats_variable_beats_file(tmp_path, monkeypatch):
    text = (
        'workers = 3\nmemory = "3MB"\ncache = "3MB"\nkeys = "k"\n[datasets.a]\npath = "x"\nsize = 3\nrecipe = "raw"\n'
    )
    (tmp_path / "q.toml").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    monkeypatch.setenv("QUEUESVC_WORKERS", "2")
    monkeypatch.setenv("QUEUESVC_MEMORY", "2MB")
    config = load_config(str(tmp_path / "q.toml"), {"workers": 1, "size": "1"})
    assert (config.workers, config.memory, config.cache, config.keys) == (1, 2 * 10**6, 3 * 10**6, tmp_path / "k")
    assert (config.datasets[0].size, config.datasets[0].recipe) == (1, "raw")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wokers = 2", "did you mean 'workers'"),
        ("workers = 2", "names no dataset"),
        ("\nworkers = \n", "line 2"),
        ('workers = "many"', "workers in .*q.toml"),
        ('token = "x"', "QUEUESVC_TOKEN"),
        ('[datasets]\npath = "x"', r"\[datasets.train\]"),
        ('[datasets.a]\npth = "x"', "did you mean 'path'"),
        ('[datasets.a]\npath = "x"\nworkers = 2', "above the first table"),
        ('[datasets.a]\npath = "x"\n[recipes.r]\nsteps = [{ op = "flipp" }]', "did you mean 'flip'"),
    ],
)
def test_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "q.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(str(tmp_path / "q.toml"), {})


def test_misspelt_variable_is_noticed_and_kubernetes_own_are_not(monkeypatch, caplog):
    for name in ("QUEUESVC_WORKER", "QUEUESVC_PORT", "QUEUESVC_SERVICE_HOST"):
        monkeypatch.setenv(name, "2")
    load_config("data", {})
    assert caplog.messages == ["the variable QUEUESVC_WORKER is not an option; did you mean QUEUESVC_WORKERS?"]


def test_private_daemon_raises_what_the_command_prints(folder, tmp_path):
    with pytest.raises(ConfigError, match="did you mean 'workers'"):
        queuesvc.serve(folder, wokers=2)
    with pytest.raises(ConfigError, match="nowhere"):
        queuesvc.serve(tmp_path / "nowhere")


def test_none_sets_aside_the_ports_and_keys_of_a_running_daemon(served, folder, tmp_path, monkeypatch):
    file = tmp_path / "q.toml"
    file.write_text(f'bind = "{served.address}"\nkeys = "lost"\nworkers = 1\n[datasets.train]\npath = "{folder}"\n')
    monkeypatch.setenv("QUEUESVC_HTTP", served.address.removeprefix("tcp://"))
    with (
        queuesvc.serve(file, bind=None, http=None, keys=None, workers=None) as daemon,
        queuesvc.connect(daemon.address) as client,
    ):
        assert daemon.address != served.address
        assert len(client.status()["workers"]) == 1


@pytest.mark.parametrize("token", [1234, b"secret", "secret\udcff"])
def test_token_that_is_not_text_is_refused_and_not_shown(token):
    for call in (lambda: load_config("data", {"token": token}), lambda: queuesvc.connect("ipc://unused", token=token)):
        with pytest.raises(ConfigError, match=r"token must be (UTF-8 )?text") as caught:
            call()
        assert "secret" not in str(caught.value)


def test_address_inside_the_daemons_process_is_refused():
    with pytest.raises(ConfigError, match="no trainer could reach"):
        load_config("data", {"bind": "inproc://x"})


def test_front_door_is_pinned_and_light():
    assert sorted(queuesvc.__all__) == sorted(
        """FIXED_STANDARDIZATION FLIP RANDOM_CROP RANDOM_FLIP RANDOM_ROTATE AuthError Cancelled ConfigError DataLoss
        Error InvalidArgument NotFound OutOfRange SampleError Unavailable Batch Client Daemon Description Evaluation
        InputQueue NO_MOSAIC Stream connect serve __version__""".split()  # noqa: SIM905
    )
    program = (
        "import queuesvc, sys, threading; print({'PIL', 'numba', 'torch'} & set(sys.modules), threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() 1\n"


def test_every_option_is_documented():
    page = (REPO / "docs" / "configuration.md").read_text()
    assert [name for name in OPTIONS if flag_of(name) not in page] == []
