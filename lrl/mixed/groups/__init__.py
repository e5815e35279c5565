"""The posteriors of groups: how they are solved, updated, stored and looked up."""
