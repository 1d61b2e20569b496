"""What the objects that own pods say about their job."""
