"""What can be known about a query before it runs: its graph, domains and evidence."""
