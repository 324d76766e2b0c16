"""Fetching a large file, in as many attempts as it takes."""

import http.client
import logging
import re
import time
import urllib.request
from pathlib import Path
from typing import Any

from sagehop.runtime import InputError
from sagehop.runtime.disk.files import writing

log = logging.getLogger(__name__)

ATTEMPTS = 3  # in a row that bring nothing new
REPORT_SECONDS = 5.0
PIECE = 1 << 20


class _StaySecure(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: Any, *args: Any) -> Any:  # type: ignore[override]
        if request.type == "https" and not args[-1].startswith("https:"):
            raise InputError(f"{request.full_url} leads to {args[-1]}, which is not https.")
        return super().redirect_request(request, *args)


def fetch(url: str, path: Path) -> None:
    """Download to `path`, which appears only when it has the length that the server gave.

    What has arrived stays in `<path>.part`, and is continued if the server's file is still the same.
    """
    part, tag = (path.with_name(path.name + suffix) for suffix in (".part", ".tag"))
    failures = most = 0
    with writing(path):
        part.touch()
        tag.touch()
    while True:
        try:
            _continue(url, part, tag)
            break
        except (OSError, http.client.HTTPException) as error:
            if getattr(error, "code", None) == 416:  # the server's file is shorter than our part
                part.write_bytes(b"")
            failures, most = (0, size) if (size := part.stat().st_size) > most else (failures + 1, most)
            if failures == ATTEMPTS:
                raise InputError(f"Cannot download {url} ({error}). The same command goes on from here.") from error
    with writing(path):
        part.replace(path)
        tag.unlink()


def _continue(url: str, part: Path, tag: Path) -> None:
    have, version = part.stat().st_size, tag.read_text()
    headers = {"Range": f"bytes={have}-", "If-Range": version} if have and version else {}
    with urllib.request.build_opener(_StaySecure).open(
        urllib.request.Request(url, None, headers), timeout=30
    ) as answer:
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", answer.headers.get("Content-Range", ""))
        start, total = map(int, span.groups()) if span else (0, answer.length)
        if total is None or start not in (0, have):
            raise http.client.HTTPException("the server's answer does not say which bytes it holds")
        with writing(part):
            file = part.open("ab" if start else "wb", buffering=0)
            tag.write_text(answer.headers.get("ETag") or answer.headers.get("Last-Modified") or "")
        with file:
            reported = -REPORT_SECONDS
            while piece := _read(answer):
                with writing(part):
                    file.write(piece)
                if file.tell() == total or time.monotonic() > reported + REPORT_SECONDS:
                    log.info(f"Downloading {url}: {file.tell() / 1e6:,.0f} of {total / 1e6:,.0f} MB")
                    reported = time.monotonic()
    if (size := part.stat().st_size) != total:
        raise ConnectionError(f"{size:,} of {total:,} bytes arrived")


def _read(answer: Any) -> bytes:
    try:
        return answer.read1(PIECE)
    except OSError as error:  # TLS has errors of its own for a cut connection
        raise ConnectionError(error) from error
