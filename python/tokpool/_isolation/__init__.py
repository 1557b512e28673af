"""What a method keeps to its own thread until it returns.

A method sees the tokenizer as it was when the method began, with its own changes. When it ends, each value that it has
changed is applied to the tokenizer as that is then. There are two exceptions: added tokens are everyone's at once,
since their ids must be, and what transformers' own code writes during a call is undone when the call ends.
"""
