"""The matching algorithms. Each implements `base.Matcher` and is listed in `registry`."""
