"""Install conda-forge's PostgreSQL. This runs as a process of its own, because it needs another umask."""

import asyncio
import sys

import rattler


async def install(major: str, prefix: str) -> None:
    packages = await rattler.solve(
        ["conda-forge"], [f"postgresql {major}.*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    sys.tracebacklimit = 0
    asyncio.run(install(*sys.argv[1:]))
