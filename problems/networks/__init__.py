"""The radio networks on which powers are chosen."""
