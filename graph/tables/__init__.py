"""Users' tables of nodes and edges, into a store. This alone needs DuckDB."""
