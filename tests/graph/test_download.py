import os
import urllib.request
from pathlib import Path

import pytest

from sagehop.graph import download
from sagehop.runtime import InputError

CONTENT = bytes(range(256)) * 4


@pytest.fixture
def url(file_server):
    file_server.files["file"] = CONTENT
    return f"{file_server.url}/file"


@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_a_cut_response_is_continued(file_server, url, framing):
    file_server.framing = framing
    file_server.cuts = [100, 200]

    download.fetch(url, Path("file"))

    assert Path("file").read_bytes() == CONTENT
    assert file_server.starts == [0, 100, 300]
    assert os.listdir() == ["file"]


def test_a_response_that_lacks_only_its_end_mark_is_fetched_again(file_server, url):
    file_server.framing = "chunks"
    file_server.cuts = [len(CONTENT)]

    download.fetch(url, Path("file"))

    assert Path("file").read_bytes() == CONTENT
    assert file_server.starts == [0, len(CONTENT), 0]


def test_a_response_whose_end_cannot_be_told_from_a_cut_is_refused(file_server, url):
    file_server.framing = "nothing"
    with pytest.raises(InputError, match="does not say which bytes it holds"):
        download.fetch(url, Path("file"))
    assert not Path("file").exists()


def test_https_is_not_left_for_http():
    request = urllib.request.Request("https://127.0.0.1/a")
    with pytest.raises(InputError, match="not https"):
        download.SecureRedirects().redirect_request(request, None, 302, "", {}, "http://127.0.0.1/b")
