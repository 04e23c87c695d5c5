from checks.wheel.environments import Environment
from support import REPO


def test_the_demo_learns_when_installed_from_git(tmp_path):
    environment = Environment(tmp_path)
    environment.install(f"git+{REPO.as_uri()}")
    environment.assert_the_demo_learns()
