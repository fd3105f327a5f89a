"""Find out what each variable and each axis of some data is. The result is a `Schema`."""
