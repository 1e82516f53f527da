"""The least time that a call could take: what the reference's operators show to be needed, at the device's rates."""
