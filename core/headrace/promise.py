"""A value that another thread will supply, with far less Python than the standard `Future`."""

import _thread
from concurrent.futures import CancelledError
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Promise(Generic[T]):
    """Whatever settles it first counts. Cancelling does not stop work that is under way."""

    __slots__ = ("_gate", "_outcomes", "done")

    def __init__(self) -> None:
        self.done = False
        # Each is a value and an error.
        self._outcomes: list[tuple[Any, BaseException | None]] = []
        self._gate = _thread.allocate_lock()
        self._gate.acquire()

    def settle(self, value: T | None, error: BaseException | None = None) -> None:
        outcome = value, error
        self._outcomes.append(outcome)
        if self._outcomes[0] is outcome:
            self.done = True
            self._gate.release()

    def cancel(self) -> None:
        if not self.done:
            self.settle(None, CancelledError())

    def outcome(self) -> tuple[T | None, BaseException | None]:
        """Waits for the value or the error."""
        if not self.done:
            with self._gate:
                pass
        return self._outcomes[0]

    def result(self) -> T:
        value, error = self.outcome()
        if error is None:
            return value  # type: ignore[return-value]
        try:
            raise error
        finally:
            del self, error  # or the traceback and this frame would keep each other

    __call__ = result
