"""The web console and the JSON API. Like the commands, they parse, call and show."""
