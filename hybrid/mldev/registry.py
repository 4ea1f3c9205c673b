"""The process's table of devices. It only hands out ids: devices share nothing else."""

import errno
import itertools
import threading
import weakref

from hybrid.archive.driver_error import DriverError
from hybrid.mldev.checks import integer

MAX_DEVICES = 32767


class Table:
    def __init__(self) -> None:
        self._size: int | None = None
        self._devices: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def init(self, dev_max: int) -> None:
        """Limit the number of open devices. It is only possible before the first one is made."""
        size = integer("dev_max", dev_max, 1, MAX_DEVICES)
        with self._lock:
            if self._size is not None:
                raise DriverError(errno.EBUSY, "The table of devices exists already.")
            self._size = size

    def count(self) -> int:
        """The number of open devices."""
        return len(self._devices)

    def is_valid_dev(self, dev_id: int) -> bool:
        """Whether an open device has this id."""
        return dev_id in self._devices

    def attach(self, device: object) -> int:
        with self._lock:
            self._size = self._size or MAX_DEVICES
            dev_id = next(free for free in itertools.count() if free not in self._devices)
            if dev_id >= self._size:
                raise DriverError(errno.ENOMEM, f"All {self._size} places in the table of devices are taken.")
            self._devices[dev_id] = device
            return dev_id

    def detach(self, dev_id: int) -> None:
        del self._devices[dev_id]


TABLE = Table()
