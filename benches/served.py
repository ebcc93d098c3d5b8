"""A folder served as `s3://bucket` by `tests/slow-store`, with 30 ms of latency."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

SERVER = Path(__file__).parent.parent / "tests/slow-store"
LATENCY_MS = 30


@dataclass
class Store:
    port: int

    def counts(self) -> Any:
        """What it has counted since this was last called."""
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/_stats?reset")
        return json.load(connection.getresponse())


@contextmanager
def served(folder: Path, *flags: object) -> Iterator[Store]:
    """Programs that are started from now on get its endpoint and dummy keys, and no others."""
    command = [sys.executable, SERVER, folder, "--latency-ms", LATENCY_MS, *flags]
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            endpoint = server.stdout.readline().decode().strip()
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                del os.environ[name]
            os.environ.update(
                AWS_ENDPOINT_URL=endpoint,
                S3_ENDPOINT_URL=endpoint,
                AWS_ACCESS_KEY_ID="dummy",
                AWS_SECRET_ACCESS_KEY="dummy",
                AWS_DEFAULT_REGION="us-east-1",
                AWS_EC2_METADATA_DISABLED="true",
                NO_PROXY="127.0.0.1",
            )
            yield Store(int(endpoint.rpartition(":")[2]))
        finally:
            server.terminate()
