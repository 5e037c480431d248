"""The Upload page, and the page of an empty workspace."""
