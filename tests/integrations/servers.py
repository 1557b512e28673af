"""Starts a real server on loopback, with telemetry off. `benches/vllm_serve.py` uses this too."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
QUIET |= {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "VLLM_HOST_IP": "127.0.0.1", "OMP_NUM_THREADS": "1"}


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    log: Path

    def post(self, path, body):
        """The answer, or for a stream a list of its events. It waits for the server to start."""
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", json.dumps(body).encode(), headers)
        for _ in range(1200):
            try:
                with urllib.request.urlopen(request, timeout=300) as reply:
                    text = reply.read().decode()
            except urllib.error.HTTPError as error:
                raise AssertionError(f"{path}: {error.read()}") from None
            except OSError:
                assert self.process.poll() is None, self.log.read_text()[-3000:]
                time.sleep(0.5)
                continue
            if not body.get("stream"):
                return json.loads(text)
            return [json.loads(line[5:]) for line in text.split("\n") if line.startswith("data: {")]
        raise AssertionError("the server did not start")


def program(name):
    return str(Path(sys.executable).with_name(name))


@contextlib.contextmanager
def serving(command, log):
    """The command gets --host and --port, unless a word of it has `{port}`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    placed = [word.replace("{port}", str(port)) for word in command]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)] if placed == command else placed
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | QUIET, start_new_session=True
        ) as process,
    ):
        try:
            yield Server(process, port, log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def vllm(model, mode, folder, *flags):
    """`vllm serve`, with an echo of the prompt in the model's place: see `frontend_only`."""
    sizes = ["--max-model-len", "8192", "--max-num-batched-tokens", "8192"]
    echo = ["--enforce-eager", "--no-async-scheduling", "--no-enable-prefix-caching", *sizes]
    return serving([program("vllm"), "serve", model, "--tokenizer-mode", mode, *echo, *flags], folder / f"{mode}.log")


def streamed_text(events):
    """How a stream is cut into events depends on timing."""
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
