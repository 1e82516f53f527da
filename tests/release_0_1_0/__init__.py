"""What release 0.1.0 promised must hold in every later version. Its own code wrote the files in `written`."""

import json
from pathlib import Path

WRITTEN = Path(__file__).with_name("written")


def written(name):
    return json.loads((WRITTEN / name).read_text())
