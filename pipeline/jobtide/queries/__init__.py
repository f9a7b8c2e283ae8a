"""What all questions to a lake share: their scope, their periods, the tree of accounts, and notes on missing data."""
