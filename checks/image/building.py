"""Builds the image with buildah, with no engine and no registry: the base is the machine's own Debian, bootstrapped.

The base and the layers stay in the cache folder, so a later run rebuilds only what has changed.
"""

import json
import os
import platform
import sys
import tempfile
from functools import cache
from pathlib import Path

from checks.image.tools import CACHE, DEPLOY, REPO, from_debian, run, works

IMAGE, _BASE = "queuesvc", "queuesvc-base"
_PIP_SETTINGS = ("index-url", "trusted-host", "proxy", "cert")


@cache
def buildah():
    """buildah's command line, on storage of its own. Overlay storage, where it works, is much quicker than vfs."""
    from_debian(buildah="buildah", debootstrap="debootstrap")

    def on(driver):
        storage = CACHE / f"storage-{driver}"
        places = ["--root", str(storage / "root"), "--runroot", str(storage / "run"), "--storage-driver", driver]
        return ["env", "BUILDAH_ISOLATION=chroot", "buildah", *places]

    return on(os.environ.get("STORAGE_DRIVER") or ("overlay" if works(*on("overlay"), "info") else "vfs"))


def _exists(image):
    return works(*buildah(), "inspect", "--type", "image", image)


def _build_base():
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    run("apt-get", "update")
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release}").split()
    assert mirrors, f"apt knows no mirror of {release}"
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        root = Path(scratch, "root")
        run("debootstrap", "--variant=minbase", "--include=python3,python3-venv", release, root, mirrors[0])
        for package in root.glob("var/cache/apt/archives/*.deb"):
            package.unlink()
        container = run(*buildah(), "from", "scratch").strip()
        run(*buildah(), "add", container, root, "/")
        run(*buildah(), "commit", "--rm", container, _BASE)


def _pip_volumes():
    """Lends the machine's package index and certificates to the build's commands. Neither ends up in the image."""
    lines = run(sys.executable, "-m", "pip", "config", "list").splitlines()
    # Sorted backwards, so that `:env:` comes last and wins, as it does in pip.
    pairs = [line.split("=", 1) for line in sorted(lines, reverse=True)]
    found = {key.rpartition(".")[2]: value.strip("'") for key, value in pairs}
    settings = {name: found[name] for name in _PIP_SETTINGS if name in found}
    volumes = []
    if "cert" in settings:
        volumes = ["--volume", f"{settings['cert']}:/etc/pip.crt:ro"]
        settings["cert"] = "/etc/pip.crt"
    config = CACHE / "pip.conf"
    config.touch(0o600)
    config.write_text("[global]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items()))
    return [*volumes, "--volume", f"{config}:/etc/pip.conf:ro"]


def build_image():
    """Build deploy/Dockerfile, and return the image's configuration."""
    assert os.geteuid() == 0, "without a Docker engine this check needs root, for debootstrap and network namespaces"
    CACHE.mkdir(parents=True, exist_ok=True)
    if not _exists(_BASE):
        _build_base()
    if _exists(IMAGE):
        run(*buildah(), "rmi", "--force", IMAGE)
    options = ["--layers", "--format", "docker", "--pull-never", "--build-arg", f"BASE={_BASE}", *_pip_volumes()]
    run(*buildah(), "build", *options, "--file", DEPLOY / "Dockerfile", "--tag", IMAGE, REPO)
    return json.loads(run(*buildah(), "inspect", "--type", "image", IMAGE))["Docker"]["config"]
