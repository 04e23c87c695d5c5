# From the repository's root: docker build -f deploy/Dockerfile -t queuesvc .

# Any glibc image with a shell, and Python 3.11 or later with venv.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
# Extras of pyproject.toml, separated by commas.
ARG EXTRAS=s3
ENV PIP_NO_CACHE_DIR=1
# Dependencies come first, so that a change to the code does not fetch them again.
COPY pyproject.toml /src/
RUN python3 -m venv /opt/queuesvc \
 && python3 -c 'import sys, tomllib; p = tomllib.load(sys.stdin.buffer)["project"]; \
print(*p["dependencies"], *(r for e in sys.argv[1].split(",") if e for r in p["optional-dependencies"][e]), sep="\n")' \
    "${EXTRAS}" < /src/pyproject.toml > /tmp/requirements.txt \
 && /opt/queuesvc/bin/pip install -r /tmp/requirements.txt
COPY README.md LICENSE /src/
COPY queuesvc /src/queuesvc
COPY workers /src/workers
COPY deploy/entrypoint.sh deploy/ready.py /opt/queuesvc/
RUN /opt/queuesvc/bin/pip install --no-deps /src \
 && chmod 755 /opt/queuesvc/entrypoint.sh /opt/queuesvc/ready.py \
 && NUMBA_CACHE_DIR=/opt/queuesvc/kernels /opt/queuesvc/entrypoint.sh /opt/queuesvc/bin/python -m queuesvc_workers.precompile

FROM ${BASE}
COPY --from=build /opt/queuesvc /opt/queuesvc
# A new volume takes the owner and mode of the folder that it is mounted on. Any user of the group may use the cache.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp queuesvc \
 && install -d -o queuesvc -g queuesvc /data /secrets \
 && install -d -o queuesvc -g queuesvc -m 2775 /cache
ENV PATH=/opt/queuesvc/bin:/usr/local/bin:/usr/bin:/bin XDG_CACHE_HOME=/cache
USER 10001:10001
EXPOSE 5555 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=300s CMD ["/opt/queuesvc/ready.py"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["/opt/queuesvc/entrypoint.sh"]
CMD ["queuesvc", "serve", "/data", "--bind", "tcp://0.0.0.0:5555", "--http", "0.0.0.0:8080"]
