"""Finds the control plane's programs: in a folder of the user's, or fetched once from conda-forge."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

from heddle.model.errors import PlainError

KUBERNETES = "1.34.3"
PACKAGES = (f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={KUBERNETES}", "etcd")
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
FOLDER_VARIABLE = "HEDDLE_SANDBOX_BINARIES"


class SandboxError(PlainError):
    pass


def find(folder: Path | None = None) -> Path:
    given = folder or os.environ.get(FOLDER_VARIABLE)
    found = Path(given).absolute() if given else fetch(f"kubernetes-{KUBERNETES}", PACKAGES)
    if missing := [name for name in PROGRAMS if not os.access(found / name, os.X_OK)]:
        raise SandboxError(f"{found} lacks {', '.join(missing)}")
    return found


def fetch(name: str, packages: tuple[str, ...]) -> Path:
    """The bin folder of these conda-forge packages, cached for the user."""
    try:
        import platformdirs
        import rattler
        from rattler.exceptions import SolverError
    except ImportError as error:
        raise SandboxError("the sandbox needs Heddle's [sandbox] extra: pip install '.[sandbox]'") from error

    async def install() -> None:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    cache = platformdirs.user_cache_path("heddle", ensure_exists=True)
    prefix = cache / name
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Fetching {', '.join(packages)} from conda-forge into {prefix} (once)", file=sys.stderr)
            extender_result = (
                f"Put {', '.join(PROGRAMS)} in a folder, and name it with --binaries or {FOLDER_VARIABLE}."
            )
            try:
                asyncio.run(install())
            except SolverError as error:
                raise SandboxError(
                    f"conda-forge has no build for {rattler.Platform.current()}. {extender_result}"
                ) from error
            except Exception as error:  # rattler's errors share no base
                raise SandboxError(f"the download failed: {error}. {extender_result}") from error
            (prefix / "complete").touch()
    return prefix / "bin"
