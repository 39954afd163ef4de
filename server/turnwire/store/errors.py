"""What can go wrong in the store."""


class StoreError(Exception):
    """The store cannot be read or written. The message is the cause."""


class UnreachableError(StoreError):
    """The database did not answer, and may again soon."""


class FencedError(StoreError):
    """This replica was silent for so long that its sessions were taken from it."""

    def __init__(self) -> None:
        super().__init__("this replica lost its lease")


class ErasedError(Exception):
    """The session was deleted while it was being read. The message is its id."""


class HeldElsewhereError(Exception):
    """Another replica is the session's one writer for now."""

    def __init__(self, replica: int) -> None:
        super().__init__(replica)
        self.replica = replica
