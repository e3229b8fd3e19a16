"""The command line of the commands that have dotted options and config files."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from trackb.config.reading import Options, Parser, find_config

# Every command spells these so, with no value. Here they stand for an option that a config file can set too.
SWITCHES = {"--skip-faulty": "--data.skip_faulty", "--overwrite": "--overwrite"}


def split_configs(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files that a command line names with --config, and the rest of it."""
    words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    places = [at for at, word in enumerate(words[:-1]) if word == "--config"]
    rest = [word for at, word in enumerate(words) if at not in places and at - 1 not in places]
    return [find_config(words[at + 1]) for at in places], rest


def _spelt_out(words: list[str]) -> list[str]:
    spelt = []
    for word, following in zip(words, [*words[1:], "--"]):
        if word in SWITCHES:
            word = SWITCHES[word] + ("=true" if following.startswith("--") else "")
        spelt.append(word)
    return spelt


def parse(
    command: str, kind: type[Options], argv: Sequence[str], beneath: dict[str, Any] | None = None
) -> tuple[Options, list[str]]:
    """An instance of a documented dataclass, from `beneath`, --config files and then options; and those files."""
    reads_corpus = any(entry.name == "data" for entry in fields(kind))  # type: ignore[arg-type]
    parser = Parser.of(kind, command, epilog="--skip-faulty is --data.skip_faulty true." if reads_corpus else None)
    configs, rest = split_configs(argv)
    words = [f"--config={config}" for config in configs] + _spelt_out(rest)
    return parser.build(parser.parse_args(words, parser.parse_object(beneath) if beneath else None)), configs
