"""What a crash, a full disk or a bad one can do to a file."""


def flip_a_bit(path, at=None):
    """In the byte `at`, or else in the one that is a third of the way into the file."""
    content = bytearray(path.read_bytes())
    if at is None:
        at = len(content) // 3
    content[at] ^= 1
    path.write_bytes(content)


def flip_a_last_bit(path):
    """At the end of a safetensors file lie its numbers, so only a checksum can show this."""
    flip_a_bit(path, at=-2)


def misspell_an_argument(path):
    """In the metadata of a model's file, which still parses."""
    path.write_bytes(path.read_bytes().replace(b"num_layers", b"num_layerr"))


def cut_in_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])


def cut_off_the_end(path):
    path.write_bytes(path.read_bytes()[:-9])


def empty(path):
    path.write_bytes(b"")


def fill_with_zeros(path):
    path.write_bytes(bytes(path.stat().st_size))


def remove(path):
    path.unlink()


DAMAGES = {"cut": cut_in_half, "emptied": empty, "zeroed": fill_with_zeros, "flipped": flip_a_bit, "removed": remove}
