"""The findings of an audit, from the logs of a bot that real people have used."""
