"""A live page for a run or a bench. A run imports only `feed` and `mailbox`, which need no extra."""
