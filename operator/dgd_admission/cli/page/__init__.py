"""What the HTML pages of `compare` and `report` share. They have no script, and fetch nothing."""
