"""Read settings from the shipped configs, users' YAML files and dictionaries, with their types checked."""

from dataclasses import asdict, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

import jsonargparse

from trackb.config.run import Config
from trackb.errors import InputError

Options = TypeVar("Options")

_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
DEFAULT_CONFIG = SHIPPED_CONFIGS / "both.yaml"


class Parser(jsonargparse.ArgumentParser, Generic[Options]):
    """Makes the options of a documented dataclass, and an instance from their values."""

    @classmethod
    def of(cls, kind: type[Options], command: str, **more: Any) -> "Parser[Options]":
        """The parser of `trackb COMMAND`."""
        description = (kind.__doc__ or "").partition("\n")[0]
        parser = cls(prog=f"trackb {command}", description=description, allow_abbrev=False, **more)
        parser.add_argument("--config", action="config", help="A YAML file of these options. Others override it.")
        parser.add_class_arguments(kind, as_group=False)
        parser.kind = kind
        return parser

    kind: type[Options]

    def build(self, parsed: jsonargparse.Namespace) -> Options:
        """The dataclass, whose own checks run now."""
        parsed.pop("config", None)
        return self.kind(**vars(self.instantiate(parsed)))

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One message, without the page of usage."""
        raise InputError(f"{message}\nSee `{self.prog} --help`.")


def find_config(name: str | Path) -> str:
    """A config file. Outside a checkout, `both` and `configs/both.yaml` name the one in the package."""
    if Path(name).is_file():
        return str(name)
    shipped = {path.stem: path for path in SHIPPED_CONFIGS.glob("*.yaml")}
    if Path(name).parent in (Path(), Path("configs")) and Path(name).stem in shipped:
        return str(shipped[Path(name).stem])
    raise InputError(f"The config {name} does not exist. Name a YAML file, or one of {', '.join(sorted(shipped))}.")


@cache
def _run_parser() -> Parser[Config]:
    return Parser.of(Config, "train")


def load_config(name: str | Path | None = DEFAULT_CONFIG, **changes: Any) -> Config:
    """A config file's settings, changed as in `load_config("noisy", seed=1, model={"window": 64})`.

    With None for a name, what is not given has its dataclass's default.
    """
    parser = _run_parser()
    plain = {key: asdict(value) if is_dataclass(value) else value for key, value in changes.items()}  # type: ignore[arg-type]
    return parser.build(parser.parse_object(plain, parser.parse_path(find_config(name)) if name else None))
