"""How a setting is refused."""

from trackb.errors import InputError


def require(holds: bool, flag: str, wanted: str) -> None:
    """Raise, naming the option, unless `holds`."""
    if not holds:
        raise InputError(f"--{flag} must be {wanted}.")
