"""Where things are kept."""

import os
from pathlib import Path

Location = str | os.PathLike[str] | None


class Workspace:
    """The three folders. Each is the argument, else its environment variable, else under the working one."""

    def __init__(self, cache_dir: Location = None, runs_dir: Location = None, data_root: Location = None):
        data_root = data_root or os.environ.get("ZSLTOOL_DATA_ROOT")
        self.cache_dir = Path(cache_dir or os.environ.get("ZSLTOOL_CACHE_DIR") or "cache").expanduser()
        self.runs_dir = Path(runs_dir or os.environ.get("ZSLTOOL_RUNS_DIR") or "runs").expanduser()
        self.data_root = Path(data_root or "data").expanduser()
        self.data_root_given = bool(data_root)
