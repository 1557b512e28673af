"""`encode_chat`: messages in the form that a template takes, their ids, and which of those are to be trained."""
