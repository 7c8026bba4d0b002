"""Who gets what: the comparisons and findings that the audits of replies and of logs share."""
