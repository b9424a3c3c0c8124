"""The methods of all five papers on PACS."""
