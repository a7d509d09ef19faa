"""A request to end a run cleanly."""


class StopRequest:
    """A flag that a signal handler can set, because unlike `threading.Event` it has no lock."""

    def __init__(self) -> None:
        self.is_set = False

    def set(self, *_: object) -> None:
        self.is_set = True
