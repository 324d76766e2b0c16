"""Users' tables of nodes and edges, into a store. Start at `importer.py`."""
