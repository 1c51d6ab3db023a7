"""The two conditional random fields. They take potentials and hold no weights."""
