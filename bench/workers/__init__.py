"""One program for each library under test. The peers' programs need only their library and NumPy."""
