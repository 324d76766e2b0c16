"""Where edges come from: an edge table, with its ends and weights, or a node table's column of links."""
