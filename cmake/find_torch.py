"""Finds a torch whose headers can build the extension. Prints its folder when run as a script."""

import re
import site
import sys
from importlib import metadata
from pathlib import Path

OLDEST = (2, 11)
REQUIREMENT = "torch>={}.{}".format(*OLDEST)


def find_torch() -> Path | None:
    """Looks in the target environment too, which pip's build isolation hides from `sys.path`."""
    folders = [*sys.path, *site.getsitepackages(), site.getusersitepackages()]
    for found in metadata.distributions(name="torch", path=folders):
        if tuple(map(int, re.findall(r"\d+", found.version)[:2])) >= OLDEST:
            return Path(str(found.locate_file("torch")))
    return None


if __name__ == "__main__":
    print(find_torch() or sys.exit(f"building torchnms needs {REQUIREMENT}"))
