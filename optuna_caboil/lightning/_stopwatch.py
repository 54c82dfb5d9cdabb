"""Seconds on a device, which on a GPU include the work that is still queued."""

import torch

from optuna_caboil.study import clock


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._time, self._waited = clock.now(), clock.waited()
        self._event = self._record()

    def lap(self) -> float:
        """The seconds since the last lap, or since the start."""
        last_time, last_waited, last_event = self._time, self._waited, self._event
        self._event = self._record()
        self._time, self._waited = clock.now(), clock.waited()
        if last_event is None or self._event is None:
            return self._time - last_time
        return max(last_event.elapsed_time(self._event) / 1000 - self._waited + last_waited, 0.0)

    def _record(self) -> torch.cuda.Event | None:
        if self._device.type != "cuda":
            return None
        try:
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self._device))
            event.synchronize()
        except RuntimeError:
            # After a CUDA fault every call fails. Training raises it; its cost is still wanted.
            return None
        return event
