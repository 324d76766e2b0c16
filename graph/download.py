"""Fetching a file, in as many attempts as it takes."""

import logging
import re
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException, HTTPMessage, HTTPResponse
from pathlib import Path
from typing import IO, NamedTuple

from sagehop.runtime import InputError
from sagehop.runtime.disk.files import writing

log = logging.getLogger(__name__)

ATTEMPTS = 3  # in a row that bring nothing new
TIMEOUT_SECONDS = 30
REPORT_SECONDS = 5.0
PIECE = 1 << 20


class SecureRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses a redirect from https to anything else."""

    def redirect_request(
        self, req: urllib.request.Request, fp: IO[bytes], code: int, msg: str, headers: HTTPMessage, newurl: str
    ) -> urllib.request.Request | None:
        if req.type == "https" and not newurl.startswith("https:"):
            raise InputError(f"{req.full_url} leads to {newurl}, which is not https.")
        return super().redirect_request(req, fp, code, msg, headers, newurl)


class Span(NamedTuple):
    """The byte of the file at which a response starts, and the file's size, which a chunked one may not give."""

    start: int
    total: int | None


def fetch(url: str, path: Path) -> None:
    """Download to `path`, which appears only once the server has shown that it is whole.

    What has arrived stays in `<path>.part`, and the server's name for that version of the file in `<path>.tag`.
    A later call goes on from there, if the server still has that version.
    """
    part = path.with_name(f"{path.name}.part")
    tag = path.with_name(f"{path.name}.tag")
    with writing(path):
        part.touch()
        tag.touch()
    most_bytes = 0
    failures = 0
    while True:
        try:
            _attempt(url, part, tag)
            break
        except (OSError, HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                part.write_bytes(b"")  # the server's file is no longer than our part, so start again
            if part.stat().st_size > most_bytes:
                most_bytes = part.stat().st_size
                failures = 0
            else:
                failures += 1
            if failures == ATTEMPTS:
                raise InputError(f"Cannot download {url} ({error}).") from error
    with writing(path):
        part.replace(path)
        tag.unlink()


def _attempt(url: str, part: Path, tag: Path) -> None:
    """Complete `part`, or raise."""
    have = part.stat().st_size
    version = tag.read_text()
    headers = {"Range": f"bytes={have}-", "If-Range": version} if have and version else {}
    opener = urllib.request.build_opener(SecureRedirects)
    with opener.open(urllib.request.Request(url, headers=headers), timeout=TIMEOUT_SECONDS) as response:
        start, total = _span_of(response)
        if start not in (0, have):
            raise HTTPException(f"the server's answer starts at byte {start:,}, and {have:,} was asked for")
        with writing(part), part.open("ab" if start else "wb") as file:
            tag.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
            next_report = time.monotonic()
            for piece in _pieces(response):
                file.write(piece)
                if file.tell() == total or time.monotonic() >= next_report:
                    _report(url, file.tell(), total)
                    next_report = time.monotonic() + REPORT_SECONDS
    size = part.stat().st_size
    if total is not None and size != total:
        raise HTTPException(f"{size:,} of {total:,} bytes arrived")


def _span_of(response: HTTPResponse) -> Span:
    """A chunked response needs no length: it marks its end, and reading it raises if it is cut off before that."""
    content_range = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if content_range:
        return Span(int(content_range[1]), int(content_range[2]))
    is_whole_file = response.status == HTTPStatus.OK
    marks_its_end = response.length is not None or response.chunked
    if not (is_whole_file and marks_its_end):
        raise HTTPException("the server's answer does not say which bytes it holds")
    return Span(0, response.length)


def _pieces(response: HTTPResponse) -> Iterator[bytes]:
    try:
        while piece := response.read1(PIECE):
            yield piece
    except OSError as error:  # as an OSError, `writing` would report it as the disk's fault
        raise HTTPException(error) from error


def _report(url: str, done: int, total: int | None) -> None:
    of_total = "" if total is None else f" of {total / 1e6:,.0f}"
    log.info(f"Downloading {url}: {done / 1e6:,.0f}{of_total} MB")
