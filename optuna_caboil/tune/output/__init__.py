"""What the user sees and leaves with."""
