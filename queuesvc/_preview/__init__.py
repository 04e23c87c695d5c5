"""Pictures of what a trainer gets, for `queuesvc preview` and the daemon's page. It is a client like any other."""
