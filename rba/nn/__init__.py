"""What both trainers share. The only part of rba that imports torch."""
