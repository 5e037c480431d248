"""Session state that is shared between pages and mirrored in the URL."""
