"""`smcbandit serve`: the chooser and the event buffer of the client, over HTTP."""
