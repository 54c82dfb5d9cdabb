"""The workers: threads that each follow one child process at a time, and bring its news."""

import queue
import threading
from collections.abc import Iterator

from optuna_caboil.tune.trial.attempt import Attempt, News
from optuna_caboil.tune.trial.launcher import Launcher


class Workers:
    """An attempt is started by the first that is free, without waiting for the search's thread."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._attempts: queue.SimpleQueue[tuple[int, Attempt] | None] = queue.SimpleQueue()
        self._news: queue.SimpleQueue[tuple[int, News | Exception]] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, args=[worker], daemon=True)
            for worker in range(len(launcher.environments))
        ]
        for thread in self._threads:
            thread.start()

    def start(self, trial: int, attempt: Attempt) -> None:
        self._attempts.put((trial, attempt))

    def news(self, wait: float) -> Iterator[tuple[int, News | Exception]]:
        """All that has come, by trial. If nothing has, it waits up to so many seconds."""
        try:
            yield self._news.get(timeout=wait)
        except queue.Empty:
            return
        for _ in range(self._news.qsize()):
            yield self._news.get()

    def close(self) -> None:
        """Returns once all attempts have ended, so stop them first."""
        for _ in self._threads:
            self._attempts.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self, worker: int) -> None:
        for trial, attempt in iter(self._attempts.get, None):
            try:
                for news in attempt.follow(self._launcher, worker):
                    self._news.put((trial, news))
            except Exception as error:  # Ours, as when the log cannot be written.
                self._news.put((trial, error))
