"""The read-only results page. Its files for the browser are in `static`."""
