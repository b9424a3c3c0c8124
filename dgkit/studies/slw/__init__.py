"""SLW's experiment on wild data."""
