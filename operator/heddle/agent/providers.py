"""Where attributes come from: a script or a file on the agent's own file system."""

import asyncio
import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from heddle.agent.formats import ProviderError, read_attributes

MAX_OUTPUT = 64 * 1024  # bytes


@dataclass(frozen=True)
class Provider:
    path: Path

    async def attributes(self, timeout: float) -> dict[str, str]:
        try:
            async with asyncio.timeout(timeout):
                output = await self._output()
            if len(output) > MAX_OUTPUT:
                raise ProviderError(f"it gives more than {MAX_OUTPUT} bytes")
            return read_attributes(output.decode("utf-8-sig"))
        except TimeoutError:
            raise ProviderError(f"{self.path}: it did not finish in {timeout:g} s") from None
        except (OSError, UnicodeDecodeError, ProviderError) as error:
            raise ProviderError(f"{self.path}: {error}") from None

    async def _output(self) -> bytes:
        raise NotImplementedError


class File(Provider):
    async def _output(self) -> bytes:
        def read() -> bytes:
            with self.path.open("rb") as file:
                return file.read(MAX_OUTPUT + 1)

        return await asyncio.to_thread(read)


class Script(Provider):
    async def _output(self) -> bytes:
        process = await asyncio.create_subprocess_exec(
            self.path.absolute(),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdout is not None
        try:
            return await process.stdout.readexactly(MAX_OUTPUT + 1)
        except asyncio.IncompleteReadError as ended:
            if code := await process.wait():
                raise ProviderError(f"it exited with status {code}") from None
            return ended.partial
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever it has started
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 1)  # closes the pipe
