"""Building the site and the PDF."""
