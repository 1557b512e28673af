"""Starts a real server on loopback, with telemetry off. The benchmarks use this too."""

import contextlib
import json
import os
import shutil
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

    def infos(self):
        """`tokpool.info` of each tokenizer in its first process, once that has answered a request."""
        file = self.log.with_name("infos.json")
        file.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        for _ in range(1200):
            if file.exists():
                return json.loads(file.read_text())
            time.sleep(0.05)
        raise AssertionError("the server did not report")

    def turns_reused(self):
        return sum(info["turns_reused"] for info in self.infos())


def has_only_loopback():
    return all(name == "lo" for _, name in socket.if_nameindex())


def program(name):
    return str(Path(sys.executable).with_name(name))


@contextlib.contextmanager
def serving(command, log, **env):
    """The command gets --host and --port, unless a word of it has `{port}`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    placed = [word.replace("{port}", str(port)) for word in command]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)] if placed == command else placed
    shutil.copy(Path(__file__).with_name("reporter.py"), log.with_name("sitecustomize.py"))
    paths = [str(log.parent), env.get("PYTHONPATH"), os.environ.get("PYTHONPATH")]
    env = os.environ | QUIET | env | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if has_only_loopback():
        env["HF_HUB_OFFLINE"] = "1"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env, start_new_session=True) as process,
    ):
        try:
            yield Server(process, port, log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def vllm(model, mode, folder, *flags):
    """`vllm serve`, with an echo of the prompt in the model's place: see `stand_ins`."""
    sizes = ["--max-model-len", "8192", "--max-num-batched-tokens", "8192"]
    echo = ["--enforce-eager", "--no-async-scheduling", *sizes]
    return serving([program("vllm"), "serve", model, "--tokenizer-mode", mode, *echo, *flags], folder / f"{mode}.log")


def sglang(model, with_tokpool, folder, *flags):
    """SGLang's server, whose own scheduler and model code run the weights on the CPU."""
    command = [sys.executable, "-m", "sglang.launch_server", "--model-path", model, "--skip-server-warmup"]
    command += ["--device", "cpu", "--attention-backend", "torch_native", "--dtype", "float32", "--sleep-on-idle"]
    command += ["--context-length", "4096", "--max-total-tokens", "16384", "--disable-overlap-schedule"]
    env = {"PYTHONPATH": str(Path(sys.prefix, "sglang")), "TOKPOOL_SGLANG": str(int(with_tokpool))}
    env |= {"SGLANG_USE_CPU_ENGINE": "1", "SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    return serving([*command, *flags], folder / "sglang.log", **env, TORCHDYNAMO_DISABLE="1")


def streamed_text(events):
    """How a stream is cut into events depends on timing."""
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
