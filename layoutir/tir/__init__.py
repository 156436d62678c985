"""Everything that knows the names of TVM's nodes, since they move between releases."""
