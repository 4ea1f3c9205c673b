"""The base of every refusal."""


class Error(Exception):
    """Something was refused. The message names the cause."""
