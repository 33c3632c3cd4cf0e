# Build from the repository's root: docker build -f docker/Dockerfile .
FROM python:3.13-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY recommender recommender
COPY jobs jobs
COPY migrations migrations
RUN python -m venv --without-pip /opt/recommender \
 && pip --python /opt/recommender/bin/python install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim-trixie
# For `recommender backup`. Its pg_dump, version 17, must be no older than the server.
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-client && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --no-create-home recommender && install -d -o recommender /data
COPY --from=build /opt/recommender /opt/recommender
ENV PATH=/opt/recommender/bin:$PATH
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The empty ProxyHandler ignores http_proxy, which Docker may set in every container.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8000/readyz', timeout=4)"]
CMD ["recommender", "serve", "--host", "0.0.0.0"]
