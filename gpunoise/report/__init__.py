"""One self-contained web page that shows what a run did."""
