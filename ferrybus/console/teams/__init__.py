"""What a member of a team is given in place of the whole console. The gate makes it, and routes never filter."""
