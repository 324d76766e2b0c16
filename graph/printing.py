"""How our objects show in a notebook."""


class ShownAsPrinted:
    """A notebook shows it as `print` does. That is plain text, so a user's names are never read as HTML."""

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"text/plain": str(self)}
