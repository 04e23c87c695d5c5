"""A real S3 server, SeaweedFS, for as long as a block lasts."""

import contextlib
import fcntl
import json
import os
import socket
import struct
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import trustme
from obstore.store import S3Store

BUCKET = "pictures"
PORT, HTTPS_PORT = 8333, 8334
KEY, SECRET = "check-key", "check-secret"
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1
_MAX_STARTS = 4


def environment(port=PORT, **changes):
    """The variables that point a daemon at the server, or at a relay in front of it."""
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    settings |= {"EC2_METADATA_DISABLED": "true", "METADATA_ENDPOINT": settings["ENDPOINT_URL"]}
    settings |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull, **changes}
    return {f"AWS_{name}": value for name, value in settings.items()}


def https(folder):
    """Flags that make the server speak TLS too, at `HTTPS_PORT`, and the variable that makes a daemon trust it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(Path(folder, "authority.pem"))
    both = Path(folder, "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
    flags = [f"-s3.port.https={HTTPS_PORT}", f"-s3.cert.file={both}", f"-s3.key.file={both}"]
    return flags, {"SSL_CERT_FILE": str(Path(folder, "authority.pem"))}


def _isolate():
    """SeaweedFS and S3 clients may look for outside addresses, so nothing starts where there are any."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes:
        raise SystemExit("this needs a network namespace with loopback only: use `make check-s3` or `make bench-s3`")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", _IFF_UP))
    for name in list(os.environ):
        if name.startswith("AWS_") or name.upper().endswith("_PROXY"):
            del os.environ[name]


@contextlib.contextmanager
def server(more_flags=()):
    """Gives the store of one empty bucket.

    About one start in ten, SeaweedFS 4.18 spins for good in its master's `KeepConnected`, and takes two cores.
    """
    _isolate()
    for _ in range(_MAX_STARTS):
        with _started(more_flags) as (pid, store):
            if psutil.Process(pid).cpu_percent(interval=1) < 50:
                yield store
                return
    raise RuntimeError(f"SeaweedFS was busy with no requests after each of {_MAX_STARTS} starts")


@contextlib.contextmanager
def _started(more_flags):
    with tempfile.TemporaryDirectory(prefix="queuesvc-s3-") as folder, open(Path(folder, "log"), "w+") as log:
        user = {"name": "check", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        command = ["weed", "server", "-s3", "-ip=127.0.0.1", f"-s3.port={PORT}", "-s3.config=s3.json", "-dir=."]
        command += ["-master.volumeSizeLimitMB=512", "-volume.max=20", "-volume.minFreeSpace=0"]
        command += ["-master.telemetry=false", *more_flags]
        variables = os.environ | {"HOME": folder, "TMPDIR": folder}
        with subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log) as weed:
            try:
                yield weed.pid, _bucket(weed, log)
            finally:
                weed.kill()


def _bucket(weed, log):
    settings = {"endpoint": f"http://127.0.0.1:{PORT}", "access_key_id": KEY, "secret_access_key": SECRET}
    store = S3Store(BUCKET, config=settings, client_options={"allow_http": True}, retry_config={"max_retries": 3})
    deadline = time.monotonic() + 120
    while True:
        with contextlib.suppress(OSError):
            # To SeaweedFS, a bucket is a folder under /buckets.
            urllib.request.urlopen(f"http://127.0.0.1:8888/buckets/{BUCKET}/", b"", timeout=5).close()
        try:
            store.put("ready", b"x")
            return store
        except Exception as error:
            if weed.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read()[-3000:]}") from error
            time.sleep(0.25)


def upload(store, folder, prefix):
    files = [Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: store.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes()), files))
