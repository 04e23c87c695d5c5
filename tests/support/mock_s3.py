"""A small S3 server on loopback: paged listings, ranges, one valid key, and faults on request."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "bucket"


class MockS3(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.address = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.key = "the-key"
        """None makes the bucket public."""
        self.expired_keys = set()
        """They get a 400, as expired session tokens do from Amazon."""
        self.page = 1000
        self.faults = iter(())
        """Gives None, "busy", "cut", "drop", "stall", or "whole" in place of a range, for each request."""
        self.requests = []
        self.latest = None
        """The target and the headers of the latest request."""
        self.stopping = threading.Event()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        self._thread.start()

    def point_environment_here(self, monkeypatch):
        """With a key and an endpoint set, no client looks anywhere else."""
        for name in os.environ:
            if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)
        settings = {"ENDPOINT_URL": self.address, "METADATA_ENDPOINT": self.address, "ACCESS_KEY_ID": self.key}
        settings |= {"EC2_METADATA_DISABLED": "true"}
        settings |= {"SECRET_ACCESS_KEY": "secret", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)

    def issue_key(self, key, monkeypatch, path, profile="default"):
        """Make `key` the only valid one, and leave it in a credentials file and not in the environment."""
        self.key = key
        keys = f"aws_access_key_id = {key}\naws_secret_access_key = s%\naws_session_token = token-of-{key}\n"
        path.write_text(f"[{profile}]\n{keys}")
        _forget_keys(monkeypatch)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path))

    def grant_role(self, monkeypatch, token_path):
        """Hand out the key as a container's credentials service does, and not in the environment."""
        _forget_keys(monkeypatch)
        token_path.write_text("token")
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{self.address}/role")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(token_path))

    def upload(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.objects[prefix + path.relative_to(folder).as_posix()] = path.read_bytes()

    def handle_error(self, request, client_address):
        """Clients hang up on the faults."""

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self._thread.join()
        self.server_close()


def _forget_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        bucket, _, key = unquote(url.path[1:]).partition("/")
        self.server.requests.append((self.command, key, self.headers["Range"]))
        self.server.latest = self.path, self.headers
        self.fault = next(self.server.faults, None)
        if self.fault == "drop":
            self.close_connection = True
        elif self.fault == "busy":
            self.refuse(503, "SlowDown")
        elif bucket == "role":
            # As a container's credentials service answers. They expire at once, so clients keep asking.
            role = {"AccessKeyId": self.server.key, "SecretAccessKey": "secret", "Token": "token"}
            self.reply(200, json.dumps(role | {"Expiration": "2020-01-01T00:00:00Z"}).encode(), {})
        elif self.signing_key() in self.server.expired_keys:
            self.refuse(400, "ExpiredToken")
        elif self.signing_key() != self.server.key:
            self.refuse(403, "InvalidAccessKeyId")
        elif bucket != BUCKET:
            self.refuse(404, "NoSuchBucket")
        elif not key:
            self.list(dict(parse_qsl(url.query)))
        elif key not in self.server.objects:
            self.refuse(404, "NoSuchKey")
        else:
            self.get(self.server.objects[key])

    do_HEAD = do_PUT = do_GET

    def do_POST(self):
        """STS's AssumeRole, which gives the valid key to any caller."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.fault = None
        keys = f"<AccessKeyId>{self.server.key}</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>"
        keys += "<SessionToken>token</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>"
        result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
        self.reply(200, f"<AssumeRoleResponse>{result}</AssumeRoleResponse>".encode(), {})

    def signing_key(self):
        found = re.search(r"Credential=([^/]*)/", self.headers.get("Authorization", ""))
        return found and found[1]

    def get(self, data):
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        if not self.headers["Range"] or self.fault == "whole":
            self.fault = None if self.fault == "whole" else self.fault
            return self.reply(200, data, headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(data):
            return self.refuse(416, "InvalidRange")
        part = data[first : last + 1]
        self.reply(206, part, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"})

    def list(self, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token") or query.get("start-after", "")
        entries = {}
        for key, data in self.server.objects.items():
            folder, slash, _ = key[len(prefix) :].partition("/")
            if not key.startswith(prefix):
                continue
            if slash and "delimiter" in query:
                name = prefix + folder + "/"
                entries[name] = f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
            else:
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size>"
                    f'<ETag>"{hashlib.md5(data).hexdigest()}"</ETag>'
                    "<LastModified>2024-01-01T00:00:00.250Z</LastModified></Contents>"
                )
        names = sorted(name for name in entries if name > after)
        page = names[: self.server.page]
        body = "".join(sorted(entries[name] for name in page if entries[name].startswith("<Common")))
        body += "".join(entries[name] for name in page if entries[name].startswith("<Contents"))
        if len(names) > len(page):
            body += f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>"
        self.reply(200, f"<ListBucketResult>{body}</ListBucketResult>".encode(), {})

    def refuse(self, status, code):
        self.fault = None
        self.reply(status, f"<Error><Code>{code}</Code></Error>".encode(), {})

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if self.fault else body)
            self.close_connection |= bool(self.fault)
            if self.fault == "stall":
                self.server.stopping.wait(30)
