#!/usr/bin/env python3
"""The container's health check: exits with 0 once the daemon is ready to serve."""

import sys
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

PORT, PATH = 8080, "/readyz"

if __name__ == "__main__":
    # Not urllib, which would send this through any proxy that the environment names.
    connection = HTTPConnection("127.0.0.1", PORT, timeout=4)
    try:
        connection.request("GET", PATH)
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        sys.exit(f"not ready: {error}")
    if status != HTTPStatus.OK:
        sys.exit(f"not ready: {PATH} answers {status}")
