"""The ops that turn rows of tokens into a dense tensor."""
