"""A request to end a run cleanly."""


class StopRequest:
    """Unlike `threading.Event` it takes no lock, so a signal handler can set it."""

    def __init__(self) -> None:
        self.is_set = False

    def set(self, *_: object) -> None:
        self.is_set = True
