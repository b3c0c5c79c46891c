"""Deploys words.yaml, starts an instance of it, and prints the result."""

import os
from pathlib import Path

from penstock import Client

with Client(os.environ.get("PENSTOCK_SERVER", "http://127.0.0.1:7878")) as client:
    client.deploy(Path(__file__).with_name("words.yaml"))
    handle = client.start("examples/words", {"pages": ["The river fills the lake", "The lake turns the wheel"]})
    print(handle.result(timeout=60))
