# Any image whose python3 is 3.11 or later and can make a virtual environment.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY contracts contracts
COPY journal journal
COPY worker worker
# Both secrets are optional. They let a build use a private index and leave its credentials in no layer.
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    python3 -m venv /opt/onceward \
    && /opt/onceward/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM ${BASE_IMAGE}
COPY --from=build /opt/onceward /opt/onceward
ENV PATH=/opt/onceward/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PYTHONDONTWRITEBYTECODE=1
RUN groupadd --gid 10001 onceward \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /tmp --shell /usr/sbin/nologin onceward
# MODULE in `onceward run MODULE:APP` is sought here.
WORKDIR /app
# Numeric, or Kubernetes cannot check runAsNonRoot.
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["onceward"]
CMD ["--help"]
