"""An event loop on which waiting takes no time."""

import asyncio
import selectors
import time
from datetime import UTC, datetime, timedelta

from dgd_admission.api.meta import timestamp

_EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
_TICK = 1e-6


class Clock:
    """A fake clock. During `run` it also replaces `time.monotonic`."""

    def __init__(self):
        self.seconds = 0.0
        self.loop = _Loop(_Jumping(self))

    def __call__(self):
        return self.seconds

    def now(self, offset=0):
        return _EPOCH + timedelta(seconds=self.seconds + offset)

    def timestamp(self, offset=0):
        return timestamp(self.now(offset))

    def run(self, coroutine):
        real, time.monotonic = time.monotonic, self
        try:
            return self.loop.run_until_complete(coroutine)
        finally:
            time.monotonic = real

    def advance(self, seconds):
        self.run(asyncio.sleep(seconds))

    def later(self, seconds, callback, *args):
        return self.loop.call_at(self.seconds + seconds, callback, *args)

    def close(self):
        async def cancel_all():
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.loop.shutdown_asyncgens()

        self.run(cancel_all())
        self.loop.close()


class _Jumping(selectors.SelectSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self._clock.seconds += max(timeout, _TICK)
        return []


class _Loop(asyncio.SelectorEventLoop):
    """An event loop with no threads and no network, so that a run can be repeated exactly."""

    def run_in_executor(self, executor, func, *args):
        async def inline():
            return func(*args)

        return self.create_task(inline())

    async def sock_connect(self, sock, address):
        raise ConnectionRefusedError(f"the fake cluster has no route to {address}")
