"""Compares tokpool with releases of transformers, and records the code of whatever passes.

    python tools/qualify.py              the installed release
    python tools/qualify.py 5.28.0 ...   these releases, which pip fetches into target/releases

With RANKED_CLASS=FILE:CLASS, such as Kimi's tokenization_kimi.py:TikTokenTokenizer, it also compares that remote code.

It needs `pip install -e ".[test]"`, and writes python/tokpool/_fingerprints/record.json. Each group of native
methods has its own tests, and one whose code is on record already is not run again. It exits with 1 if any fails.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "python/tokpool/_fingerprints/record.json"
# A later group's tests rely on the earlier ones that passed.
GROUPS = ("look-ups", "encoding", "padding", "decoding", "unbatching", "rendering", "chats", "ranks")


def fingerprints(group: str) -> set[tuple[str, str]]:
    """In the release that this process imports."""
    from tokenizers import Tokenizer, models
    from tokpool._fingerprints import check, jinja
    from tokpool._fingerprints.graph import Graph
    from tokpool._templates.template import compile_with_jinja
    from transformers import PreTrainedTokenizerFast

    if group == "ranks":
        return set(of_ranked_classes())
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
    graph, found = Graph(type(tokenizer), frozenset(vars(tokenizer))), set[tuple[str, str]]()
    for replacement in (*check.NATIVE.values(), *check.IN_PYTHON.values()):
        if replacement.group == group:
            reached = check.walk(graph, check.roots(replacement), replacement.leaves)
            found |= {(str(name), each.fingerprint) for name, each in reached}
    if group == jinja.GROUP:
        found |= {(str(name), each.fingerprint) for name, each in check.walk(graph, [jinja.compiler()], ())}
        found |= {(name, fingerprint) for name, several in jinja.core(graph) for fingerprint in several}
        environment = compile_with_jinja("").environment
        for kind in ("filters", "tests", "globals"):
            for key, value in getattr(environment, kind).items():
                found.update(jinja.entry(graph, kind, key, value))
    return found


def of_ranked_classes() -> Iterator[tuple[str, str]]:
    """Of the class that the tests run over tiktoken, and of mistral-common's."""
    import mistral_common
    from tokpool._fingerprints import check
    from tokpool._fingerprints.graph import Graph
    from tokpool._tiktoken import core
    from transformers import AutoTokenizer, MistralCommonBackend

    sys.path.append(str(ROOT / "tests"))
    ranked = importlib.import_module("ranked")
    with tempfile.TemporaryDirectory() as folder:
        remote = AutoTokenizer.from_pretrained(ranked.save(Path(folder)), trust_remote_code=True)
    mistral = MistralCommonBackend(Path(mistral_common.__file__).with_name("data") / "tekken_240911.json")
    *_, tekkenizer, encoding = core.paths(mistral)[0]
    places = [(remote, "round trip"), (remote, "bare call"), (remote, "runs"), (remote.tokens_trie, "split")]
    for instance, name in [*places, (mistral, "bare call"), (tekkenizer, "encode"), (encoding, "encode")]:
        graph, replacement = Graph(type(instance), frozenset(vars(instance)), follows_class=True), check.IN_PYTHON[name]
        for reached, found in check.walk(graph, check.roots(replacement), replacement.leaves):
            yield str(reached), found.fingerprint


def with_group(record: dict[str, Any], release: str, group: str, found: set[tuple[str, str]]) -> dict[str, Any]:
    known = dict(record["groups"].get(group, {}))
    for name, fingerprint in found:
        known[name] = sorted({*known.get(name, ()), fingerprint})
    passed = [each for each in GROUPS if each == group or each in record["releases"].get(release, ())]
    releases = sorted((record["releases"] | {release: passed}).items(), key=lambda item: Version(item[0]))
    return {"releases": dict(releases), "groups": record["groups"] | {group: dict(sorted(known.items()))}}


def passes(group: str, candidate: dict[str, Any]) -> bool:
    """Runs the group's tests with tokpool trusting the candidate, which tests/conftest.py sees to."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "record.json")
        file.write_text(json.dumps(candidate))
        options = ["-q", "-x", "--tb=short", f"--qualify={group}", f"--record={file}"]
        # A plugin may belong to another version of a package than the release brings.
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run([sys.executable, "-m", "pytest", "tests", *options], cwd=ROOT, env=env)
    if done.returncode > 1:
        sys.exit(f"the tests for {group} could not be run")
    return done.returncode == 0


def write(record: dict[str, Any]) -> None:
    """One line for each release and each name, so that a change is easy to review."""

    def lines(table: dict[str, Any]) -> str:
        return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items()) + "\n}"

    groups = ",\n".join(f'"{group}": {lines(known)}' for group, known in record["groups"].items())
    RECORD.write_text(f'{{"releases": {lines(record["releases"])},\n"groups": {{\n{groups}\n}}}}\n')


def qualify_installed(groups: Sequence[str]) -> bool:
    release, outcomes = importlib.metadata.version("transformers"), {}
    for group in filter(groups.__contains__, GROUPS):
        record = json.loads(RECORD.read_text())
        candidate = with_group(record, release, group, fingerprints(group))
        if candidate["groups"] == record["groups"]:
            outcomes[group] = "known"
        else:
            outcomes[group] = "passed" if passes(group, candidate) else "FAILED"
        if outcomes[group] != "FAILED":
            write(candidate)
    print(f"transformers {release}:", ", ".join(f"{group} {outcome}" for group, outcome in outcomes.items()))
    return "FAILED" not in outcomes.values()


def fetched(release: str, cache: Path) -> Path:
    """A folder with that release, and with whatever it needs in another version than this environment has."""
    folder = cache / f"release-{release}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        new = Path(tempfile.mkdtemp(dir=cache))
        install = [sys.executable, "-m", "pip", "install", "-q", "--target", str(new)]
        subprocess.run([*install, "--no-deps", f"transformers=={release}"], check=True)
        needs = map(Requirement, importlib.metadata.Distribution.at(next(new.glob("*.dist-info"))).requires or ())
        if unmet := [str(need) for need in needs if not need.marker and not is_installed(need)]:
            subprocess.run([*install, *unmet], check=True)
        new.rename(folder)
    return folder


def is_installed(need: Requirement) -> bool:
    return any(found.version in need.specifier for found in importlib.metadata.distributions(name=need.name))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("releases", nargs="*", type=Version)
    parser.add_argument("--cache", type=Path, default=ROOT / "target/releases", help="where releases are kept")
    parser.add_argument("--groups", default=",".join(GROUPS), help="which to compare (default: %(default)s)")
    args = parser.parse_args()
    if not args.releases:
        return int(not qualify_installed(args.groups.split(",")))
    failed = False
    for release in args.releases:
        path = os.pathsep.join(filter(None, [str(fetched(str(release), args.cache)), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, __file__, "--groups", args.groups]
        failed |= subprocess.run(command, env=os.environ | {"PYTHONPATH": path}).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
