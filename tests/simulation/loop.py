"""An event loop on which time is a number and threads are seeded delays."""

import asyncio


class Crash(BaseException):
    """The router's process ends here, in the middle of whatever it was doing."""


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, random, start):
        super().__init__()
        self.now = start
        self.slowness = 0.003
        self.crashed = self.create_future()
        self._random = random
        self._free_at = {}
        self._selector = self

    def time(self):
        return self.now

    def select(self, timeout):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass

    def crash(self):
        if not self.crashed.done():
            self.crashed.set_result(None)

    def run_on(self, thread, job, *arguments):
        """Each thread keeps its order. A job takes effect some time before the loop hears of it."""
        future = self.create_future()
        begin = max(self.now, self._free_at.get(thread, 0)) + self._delay()
        end = self._free_at[thread] = begin + self._delay()

        def finish(settle, value):
            if not future.done() and not self.crashed.done():
                settle(value)

        def run():
            if self.crashed.done():
                return
            try:
                self.call_at(end, finish, future.set_result, job(*arguments))
            except Crash:
                self.crash()
            except Exception as error:
                self.call_at(end, finish, future.set_exception, error)

        self.call_at(begin, run)
        return future

    def _delay(self):
        return 1e-6 + self.slowness * self._random.random() ** 4
