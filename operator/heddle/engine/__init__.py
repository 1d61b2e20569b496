"""The whole core behind one object: state in, effects out."""
