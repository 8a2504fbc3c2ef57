"""The parts of `watch`: the saves, the keys, the rounds, and the session that joins them."""
