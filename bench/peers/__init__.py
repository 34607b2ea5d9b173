"""What towpath is measured beside."""
