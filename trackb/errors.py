"""The one exception that a user's input can cause."""


class InputError(ValueError):
    """Something that the user can mend. The message names the place, the cause and the remedy."""
