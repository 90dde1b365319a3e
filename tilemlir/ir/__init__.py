"""Reading, printing, verifying and building IR. A hit in the cache comes here, so this file imports nothing."""
