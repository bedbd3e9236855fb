"""Stands in for yt-dlp: `yt_dlp_stub.py ADDRESS OPTION... URL` asks hosts.py for the video."""

import sys
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path

address, *words, url = sys.argv[1:]
options = dict(pairwise(words))
video = url.partition("?v=")[2]
connection = HTTPConnection(address)
connection.request("GET", f"/watch?v={video}", headers={"Cookie": options.get("--cookies", "")})
response = connection.getresponse()
if response.status != 200:
    sys.exit(f"WARNING: a warning\nERROR: [youtube] {video}: {response.read().decode()}")
Path(options["--paths"], options["--output"] % {"ext": "wav"}).write_bytes(response.read())
