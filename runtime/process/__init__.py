"""All that sagehop changes for the whole process."""
