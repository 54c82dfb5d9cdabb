"""``confirm=N``: train the best few configurations again under fresh seeds, and judge them."""
