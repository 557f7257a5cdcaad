"""Live calls: the phone, the caller, and the stages that place calls and time them."""
