"""A real Jupyter kernel, in the present folder."""

import sys
from contextlib import contextmanager

from jupyter_client import KernelManager


@contextmanager
def kernel():
    """Yields a function that runs a cell, which must succeed, and returns the messages of its output."""
    manager = KernelManager(transport="ipc", connection_file="kernel.json")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.client()

    def run(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=240)
        assert reply["content"]["status"] == "ok", reply["content"]
        return messages

    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def printed(messages):
    return "".join(message["content"].get("text", "") for message in messages)


def displayed(messages):
    """The contents of the messages that show an object, or update one."""
    return [message["content"] for message in messages if "data" in message["content"]]
