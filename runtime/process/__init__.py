"""All that sagehop changes for the whole process. docs/process.md lists each change, and when it is undone."""
