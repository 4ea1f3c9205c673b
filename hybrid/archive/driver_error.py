"""A refusal that the driver would report as an errno."""

from tvm_ext.errors import Error


class DriverError(Error, OSError):
    """Built as `DriverError(errno, message)`. The C call would return the negated `errno`."""

    errno: int

    def __str__(self) -> str:
        return str(self.strerror)
