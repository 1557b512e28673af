"""Users' files, and the texts and chats in them."""
