"""The parser that the commands share: typed, with dotted options and no abbreviations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import jsonargparse

from trackb.errors import InputError

Options = TypeVar("Options")


class _Parser(jsonargparse.ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One message, without the page of usage."""
        raise InputError(f"{message}\nSee `{self.prog} --help`.")


def find_config(name: str) -> str:
    """A config file. Outside a checkout, `both` and `configs/both.yaml` name the one in the package."""
    if Path(name).is_file():
        return name
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    shipped = {path.stem: path for path in folder.glob("*.yaml")}
    if Path(name).parent in (Path(), Path("configs")) and Path(name).stem in shipped:
        return str(shipped[Path(name).stem])
    raise InputError(f"The config {name} does not exist. Name a YAML file, or one of {', '.join(sorted(shipped))}.")


def parse(command: str, kind: type[Options], argv: Sequence[str]) -> tuple[Options, list[str]]:
    """An instance of a documented dataclass, from --config files and then options, and those files' names."""
    parser = _Parser(prog=f"trackb {command}", description=(kind.__doc__ or "").partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--config", action="config", help="A YAML file of these options. Other options override it.")
    parser.add_class_arguments(kind, as_group=False)
    words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    places = [at for at, word in enumerate(words[:-1]) if word == "--config"]
    configs = [find_config(words[at + 1]) for at in places]
    rest = [word for at, word in enumerate(words) if at not in places and at - 1 not in places]
    parsed = parser.parse_args([f"--config={config}" for config in configs] + rest)
    parsed.pop("config", None)
    values: Any = parser.instantiate(parsed)
    return kind(**vars(values)), configs
