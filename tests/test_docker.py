"""What can be checked of the Docker files without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from recommender.settings import load_settings
from tests.helpers import ROOT, Server, free_port, sqlite_only

DOCKERFILE, COMPOSE = ROOT / "docker/Dockerfile", ROOT / "docker/compose.yaml"


def test_web_and_jobs_share_a_named_volume_and_the_env_file():
    project = yaml.safe_load(COMPOSE.read_text())
    [folder] = re.findall(r"^VOLUME (.*)", DOCKERFILE.read_text(), re.MULTILINE)
    assert "data" in project["volumes"]
    for name in ("web", "jobs"):
        assert project["services"][name]["volumes"] == [f"data:{folder}"]
        assert [one["path"] for one in project["services"][name]["env_file"]] == [".env"]


def test_compose_gives_the_docs_settings_to_web_and_jobs(monkeypatch):
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            break
    else:
        pytest.skip("Docker Compose is not installed")
    shutil.copy(COMPOSE, ".")
    [example] = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/docker.md").read_text(), re.DOTALL)
    Path(".env").write_text(f"POSTGRES_PASSWORD=test\n{example}")
    services = json.loads(subprocess.check_output([*command, "config", "--format", "json"]))["services"]
    assert services["web"]["environment"] == services["jobs"]["environment"]
    for name, value in services["web"]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert (settings.archive_url, settings.cors_origins) == ("/data/archive", ["https://news.example"])
    assert settings.database_url.startswith("postgresql://")


@sqlite_only
def test_the_health_checks_ignore_a_proxy(url):
    of_image = json.loads(re.search(r"HEALTHCHECK.*\n\s*CMD (.*)", DOCKERFILE.read_text())[1])
    assert yaml.safe_load(COMPOSE.read_text())["services"]["web"]["healthcheck"]["test"] == ["CMD", *of_image]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment["http_proxy"] = f"http://127.0.0.1:{free_port()}"

    def healthy():
        arguments = [one.replace(":8000/", f":{server.port}/") for one in of_image[1:]]
        return not subprocess.run([sys.executable, *arguments], env=environment, capture_output=True).returncode

    with Server(url, None, "--no-jobs") as server:
        assert healthy()
    assert not healthy()
