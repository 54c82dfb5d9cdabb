"""Seconds on a device, which on a GPU include the work that is still queued."""

import time

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._time = time.monotonic()
        self._event = self._record()

    def lap(self) -> float:
        """The seconds since the last lap, or since the start."""
        last_time, last_event = self._time, self._event
        self._event = self._record()
        self._time = time.monotonic()
        if last_event is None or self._event is None:
            return self._time - last_time
        return last_event.elapsed_time(self._event) / 1000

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
