"""Running chapters with parameters, and recording them."""
