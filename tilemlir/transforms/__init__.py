"""The passes that every target shares. They read the target description and the effects that ops declare."""
