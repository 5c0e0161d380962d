"""Runs what the Dockerfile and docker-compose.yml say, as plain processes on loopback.

Only paths, host names and ports are replaced, so the files cannot drift from the command line.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from numba.core.caching import UserProvidedCacheLocator

from local_broker import free_port, local_broker
from tests.support.environment import ROOT, unavailable


def tool(*names):
    """The first of these commands that is installed."""
    for name in names:
        command = name.split()
        if shutil.which(command[0]) and (len(command) == 1 or _works(command)):
            return command
    return unavailable(f"{' or '.join(names)} is not installed: see docs/testing.md")


def _works(command):
    return subprocess.run([*command, "version"], capture_output=True).returncode == 0


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def lend_kernels(environment, cache=None):
    """This checkout's, to another install, or to its NUMBA_CACHE_DIR. They take a minute to
    compile, which CI does once, in `make demo`."""
    own, [installed] = ROOT / "worker/smcbandit", environment.glob("lib/*/site-packages/smcbandit")
    for cached in own.rglob("__pycache__/*.nb?"):
        source = cached.parent.with_name(f"{cached.name.split('.')[0]}.py")
        if (twin := installed / source.relative_to(own)).exists():
            shutil.copystat(source, twin)  # Numba goes by its time and size
            folder = twin.with_name("__pycache__")
            if cache:
                folder = cache / UserProvidedCacheLocator.get_suitable_cache_subpath(twin)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(cached, folder)


def compose_model():
    compose = tool("docker-compose", "docker compose")
    return json.loads(run(*compose, "config", "--format", "json", cwd=ROOT))


def dockerfile_stages():
    text = re.sub(r"\\\n|^#.*", "", (ROOT / "deploy/Dockerfile").read_text(), flags=re.M)
    return [
        [tuple(line.split(maxsplit=1)) for line in stage.splitlines()[1:] if line]
        for stage in text.split("FROM ")[1:]
    ]


class Image:
    def __init__(self, folder):
        build, final = dockerfile_stages()
        self.folder, source = folder, folder / "source"
        source.mkdir()
        for instruction, text in build:
            words = shlex.split(self._localise(text))
            if instruction == "COPY":
                for name in words[:-1]:
                    (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                        ROOT / name, source / name
                    )
            elif instruction == "RUN":
                run(*(sys.executable if word == "python" else word for word in words), cwd=source)
        shutil.rmtree(source)
        said = dict(final)
        variables = self._localise(said["ENV"]).replace("$PATH", "/usr/bin:/bin")
        self.environment = dict(word.split("=") for word in shlex.split(variables))
        self.entrypoint = json.loads(said["ENTRYPOINT"])

    def _localise(self, text):
        return text.replace("/opt/smcbandit", str(self.folder / "opt"))


class Stack(ExitStack):
    def __init__(self, image, folder):
        super().__init__()
        self.image, self.folder, self.model = image, folder, compose_model()
        self.processes, self._ports = {}, {}

    def address(self, service, port):
        if (service, port) not in self._ports:
            self._ports[service, port] = free_port()
        return f"127.0.0.1:{self._ports[service, port]}"

    def localise(self, text, service):
        def moved(found):
            host = service if found[1] in ("127.0.0.1", "0.0.0.0") else found[1]
            return self.address(host, found[2])

        hosts = "|".join([r"127\.0\.0\.1", r"0\.0\.0\.0", *self.model["services"]])
        text = re.sub(rf"\b({hosts}):(\d+)", moved, text)
        for config in self.model["services"][service].get("configs", []):
            text = text.replace(config["target"], self.model["configs"][config["source"]]["file"])
        return text.replace("/var/lib/smcbandit", str(self.folder / service))

    def start_kafka(self):
        """The image turns each KAFKA_ variable into a property in this way."""
        variables = self.model["services"]["kafka"]["environment"] | {"KAFKA_LOG_DIRS": "logs"}
        properties = "".join(
            f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
            for name, value in variables.items()
        )
        port = int(self.address("kafka", "9092").split(":")[1])
        self.enter_context(
            local_broker(self.folder / "kafka", port, self.localise(properties, "kafka"))
        )

    def start_prometheus(self):
        own = shutil.copytree(ROOT / "deploy/prometheus", self.folder / "prometheus")
        config = own / "prometheus.yml"
        config.write_text(self.localise(config.read_text(), "prometheus"))
        address = self.address("prometheus", "9090")
        flags = f"--config.file={config}", f"--web.listen-address={address}"
        self._spawn("prometheus", [*tool("prometheus"), *flags, f"--storage.tsdb.path={own}/data"])
        return f"http://{address}"

    def start(self, service):
        command = self.image.entrypoint + self.model["services"][service]["command"]
        return self._spawn(service, command, self._environment(service))

    def execute(self, service, *command):
        """As `docker compose exec` would."""
        words = [self.localise(word, service) for word in command]
        return subprocess.run(words, env=self._environment(service), capture_output=True, text=True)

    def is_healthy(self, service):
        assert self.processes[service].poll() is None, self.log(service)
        _, *command = self.model["services"][service]["healthcheck"]["test"]
        return self.execute(service, *command).returncode == 0

    def log(self, service):
        return (self.folder / f"{service}.log").read_text()

    def _environment(self, service):
        own = self.image.environment | self.model["services"][service]["environment"]
        return {name: self.localise(value, service) for name, value in own.items()}

    def _spawn(self, service, command, environment=os.environ):
        home = Path(self.folder / service)
        home.mkdir(exist_ok=True)
        words = (
            [self.localise(word, service) for word in command]
            if "smcbandit" in command
            else command
        )
        with (self.folder / f"{service}.log").open("a") as log:
            process = subprocess.Popen(words, env=environment, cwd=home, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        self.processes[service] = process
        return process
