"""After a refusal: the guess that it may follow from, and a column that would have matched better."""
